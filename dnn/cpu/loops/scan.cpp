// Running sums and products. Neighbouring lines advance together, so memory is read in its order.
#include <algorithm>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/family.h"
#include "dnn/geometry.h"
#include "schema/selection.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kMostLines = 512;

// `stride` leads from one element of a line to the next.
struct Lines {
  int64_t count, length, stride;
  bool is_exclusive;
};

// Integers wrap, and a long sum of floats must not drift.
template <class T, class Combine>
void scan(const T* x, T* y, const Lines& lines, T identity, Combine combine) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const auto [count, length, stride, is_exclusive] = lines;
  const auto advance = [&](Total& total, int64_t at) {
    const Total before = std::exchange(total, combine(total, x[at]));
    y[at] = static_cast<T>(is_exclusive ? before : total);
  };
  if (count == 1) {
    Total total = identity;
    for (int64_t i = 0; i < length; ++i) advance(total, i * stride);
    return;
  }
  Total totals[kMostLines];
  std::fill_n(totals, count, identity);
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t line = 0; line < count; ++line) advance(totals[line], i * stride + line);
  }
}

template <class T>
KernelPtr scan_of(const Problem& problem) {
  const auto& param = problem.param.as<schema::CumulativeParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  const int64_t blocks = ceil_div(x.inner, kMostLines);
  return make_kernel([=](const Call& call) {
    pool_of(call.stream).for_ranges(x.outer * blocks, 2 * x.extent * x.inner / blocks, [&](Range tasks, int) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t matrix = blocks == 1 ? task : task / blocks;
        const int64_t first = (task - matrix * blocks) * kMostLines;
        const int64_t start = (matrix * x.extent + (param.reverse ? x.extent - 1 : 0)) * x.inner + first;
        const Lines lines{std::min(kMostLines, x.inner - first), x.extent, param.reverse ? -x.inner : x.inner,
                          param.exclusive};
        const T* from = call.in<T>(0) + start;
        T* to = call.out<T>() + start;
        param.product ? scan<T>(from, to, lines, 1, std::multiplies())
                      : scan<T>(from, to, lines, 0, std::plus());
      }
    });
  });
}

KernelPtr cumulative(const Problem& problem) {
  switch (problem.inputs[0].dtype) {
    case DType::Float32: return scan_of<float>(problem);
    case DType::Float64: return scan_of<double>(problem);
    case DType::Int32: return scan_of<uint32_t>(problem);
    case DType::Int64: return scan_of<uint64_t>(problem);
    default: return nullptr;
  }
}

}  // namespace

Algorithms scan_algorithms() {
  return {{"Cumulative", "lines", cumulative}};
}

}  // namespace graven::dnn::cpu
