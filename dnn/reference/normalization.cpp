#include "schema/normalization.h"

#include "dnn/math/elemwise.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

struct Moments {
  double mean, variance;
};

Moments moments_of(const Reader<double>& x, int64_t start, const Indexer& offsets) {
  const int64_t count = offsets.count();
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += x[start + offsets(i)];
  const double mean = sum / static_cast<double>(count);
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) squares += std::pow(x[start + offsets(i)] - mean, 2);
  return {mean, squares / static_cast<double>(count)};
}

KernelPtr batch_norm(const Problem& problem) {
  const auto param = problem.param.as<schema::BatchNormParam>();
  const ReduceGeometry g = statistics_geometry(problem.inputs[0].shape, problem.inputs[1].shape);
  return loops(problem, [=](const Io& io) {
    const Reader x = io.in(0);
    const bool training = param.mode == schema::BatchNormMode::Training;
    const int64_t count = g.reduced.count();
    for (int64_t c = 0; c < g.kept.count(); ++c) {
      const int64_t start = g.kept(c);
      const Moments used = training ? moments_of(x, start, g.reduced) : Moments{io.in(3)[c], io.in(4)[c]};
      const double scale = 1 / std::sqrt(used.variance + param.epsilon);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t position = start + g.reduced(i);
        io.out().set(position, io.in(1)[c] * (x[position] - used.mean) * scale + io.in(2)[c]);
      }
      if (!training) continue;
      size_t output = 1;
      if (io.input_count() == 5) {
        const double unbiased = used.variance * static_cast<double>(count) / static_cast<double>(count - 1);
        io.out(output++).set(c, (1 - param.momentum) * io.in(3)[c] + param.momentum * used.mean);
        io.out(output++).set(c, (1 - param.momentum) * io.in(4)[c] + param.momentum * unbiased);
      }
      io.out(output).set(c, used.mean);
      io.out(output + 1).set(c, scale);
    }
  });
}

KernelPtr layer_norm(const Problem& problem) {
  const auto param = problem.param.as<schema::LayerNormParam>();
  const int64_t rows = problem.outputs[1].count();
  const int64_t count = problem.inputs[0].count() / rows;
  const Indexer along_row = make_indexer({count}, {1});
  return loops(problem, [=](const Io& io) {
    for (int64_t row = 0; row < rows; ++row) {
      Moments used = moments_of(io.in(0), row * count, along_row);
      if (param.rms) used = {0, used.variance + used.mean * used.mean};
      const double scale = 1 / std::sqrt(used.variance + param.epsilon);
      for (int64_t i = 0; i < count; ++i) {
        const double normal = (io.in(0)[row * count + i] - used.mean) * scale;
        io.out().set(row * count + i, io.input_count() > 1 ? normal * io.in(1)[i] + io.in(2)[i] : normal);
      }
      io.out(1).set(row, used.mean);
      io.out(2).set(row, scale);
    }
  });
}

KernelPtr softmax(const Problem& problem) {
  const auto param = problem.param.as<schema::SoftmaxParam>();
  const AxisSplit split = split_at(problem.inputs[0].shape, param.axis);
  return loops(problem, [=](const Io& io) {
    const Reader x = io.in(0);
    for (int64_t line = 0; line < split.lines(); ++line) {
      const auto at = [&, start = split.line_start(line)](int64_t i) { return start + i * split.inner; };
      double largest = -INFINITY;
      for (int64_t i = 0; i < split.extent; ++i) largest = math::maximum(largest, x[at(i)]);
      double sum = 0;
      for (int64_t i = 0; i < split.extent; ++i) sum += std::exp(x[at(i)] - largest);
      for (int64_t i = 0; i < split.extent; ++i) {
        const double shifted = x[at(i)] - largest;
        io.out().set(at(i), param.log ? shifted - std::log(sum) : std::exp(shifted) / sum);
      }
    }
  });
}

}  // namespace

Algorithms normalization_algorithms() {
  return {row("BatchNorm", batch_norm), row("LayerNorm", layer_norm), row("Softmax", softmax)};
}

}  // namespace graven::dnn::reference
