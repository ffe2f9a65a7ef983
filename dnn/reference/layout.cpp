#include <cstring>

#include "dnn/reference/loops.h"
#include "schema/tensor.h"

namespace graven::dnn::reference {
namespace {

KernelPtr transpose(const Problem& problem) {
  const TensorDesc& x = problem.inputs[0];
  const Indexer source = transpose_indexer(x.shape, problem.param.as<schema::TransposeParam>().permutation);
  return make_kernel([source, count = x.count(), size = size_of(x.dtype)](const Call& call) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(call.out<std::byte>() + i * size, call.in<std::byte>(0) + source(i) * size, size);
    }
  });
}

KernelPtr concat(const Problem& problem) {
  const int64_t outer = split_at(problem.outputs[0].shape, problem.param.as<schema::AxisParam>().axis).outer;
  return loops(problem, [=](const Io& io) {
    auto* y = io.call.out<std::byte>();
    for (int64_t block = 0; block < outer; ++block) {
      for (size_t part = 0; part < io.input_count(); ++part) {
        const int64_t bytes = io.problem.inputs[part].bytes() / outer;
        y = std::copy_n(io.call.in<std::byte>(part) + block * bytes, bytes, y);
      }
    }
  });
}

KernelPtr dim_values(const Problem& problem) {
  return loops(problem, [](const Io& io) {
    for (size_t i = 0; i < io.problem.dims.size(); ++i) io.out<int64_t>().set(i, io.problem.dims[i]);
  });
}

}  // namespace

Algorithms layout_algorithms() {
  return {row("Transpose", transpose), row("Concat", concat), row("DimValues", dim_values)};
}

}  // namespace graven::dnn::reference
