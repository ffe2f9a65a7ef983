#include "dnn/cuda/device.h"
#include "dnn/cuda/loops/copy.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/ops/store_bytes.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"
#include "schema/tensor.h"

namespace graven::dnn::cuda {
namespace {

Indexer in_order(int64_t count) {
  return make_indexer({count}, {1});
}

// Copy i reads input i.
KernelPtr copy_kernel(const std::vector<StridedCopy>& copies) {
  return make_kernel([copies](const Call& call) {
    for (size_t input = 0; input < copies.size(); ++input) {
      const StridedCopy& copy = copies[input];
      run(queue_of(call),
          StridedCopy{copy.element_bytes, copy.from_at, copy.to_at, call.inputs[input], call.outputs[0]});
    }
  });
}

int element_bytes(const Problem& problem) {
  return static_cast<int>(size_of(problem.outputs[0].dtype));
}

// For more parts than a fused loop takes.
KernelPtr concat(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  const int64_t outer = split_at(y.shape, problem.param.as<schema::AxisParam>().axis).outer;
  std::vector<StridedCopy> copies;
  int64_t start = 0;
  for (const TensorDesc& part : problem.inputs) {
    const int64_t width = part.count() / outer;
    copies.push_back({element_bytes(problem), in_order(part.count()),
                      make_indexer({outer, width}, {y.count() / outer, 1}, start)});
    start += width;
  }
  return copy_kernel(copies);
}

KernelPtr dim_values(const Problem& problem) {
  const Tensor values = Tensor::build(problem.outputs[0], [&](void* data) {
    for (int64_t i = 0; i < std::ssize(problem.dims); ++i)
      store_element(data, problem.outputs[0].dtype, i, problem.dims[i]);
  });
  return make_kernel(
      [values](const Call& call) { store_bytes(queue_of(call), call.outputs[0], values.bytes()); });
}

}  // namespace

Algorithms layout_algorithms() {
  return {{"Concat", "copy", concat}, {"DimValues", "copy", dim_values}};
}

}  // namespace graven::dnn::cuda
