#include "dnn/cuda/device.h"
#include "dnn/cuda/loops/copy.h"
#include "dnn/cuda/ops/family.h"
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

// The values are fixed for a plan, so they go to the device once.
class DimValues final : public Kernel {
 public:
  static bool supports(const Problem& /*problem*/) { return true; }

  explicit DimValues(const Problem& problem)
      : device_(*problem.device), values_(Tensor::build(problem.outputs[0], [&](void* data) {
          for (int64_t i = 0; i < std::ssize(problem.dims); ++i)
            store_element(data, problem.outputs[0].dtype, i, problem.dims[i]);
        })) {}

  void prepare(Weights& /*weights*/, Stream& stream) override {
    on_device_ = device_.allocate(values_.desc().bytes());
    stream.copy(on_device_.get(), values_.data(), values_.desc().bytes());
    stream.synchronize();
  }

  void run(const Call& call) override {
    const Indexer bytes = in_order(values_.desc().bytes());
    cuda::run(queue_of(call), StridedCopy{1, bytes, bytes, on_device_.get(), call.outputs[0]});
  }

 private:
  const Device& device_;
  Tensor values_;
  Buffer on_device_;
};

}  // namespace

Algorithms layout_algorithms() {
  return {{"Concat", "copy", concat}, {"DimValues", "copy", create_if_supported<DimValues>}};
}

}  // namespace graven::dnn::cuda
