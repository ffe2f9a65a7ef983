// For prompts: the weights are widened into the workspace, and multiplied there by cuBLAS.
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/narrow/family.h"
#include "dnn/cuda/narrow/product.h"
#include "dnn/cuda/narrow/widen.h"
#include "dnn/cuda/stream.h"
#include "dnn/operators.h"
#include "schema/matmul.h"

namespace graven::dnn::cuda {
namespace {

class WideningGemm final : public Kernel {
 public:
  WideningGemm(const Problem& problem, const NarrowProduct& product, TensorDesc wide, KernelPtr gemm)
      : narrow_(problem.inputs), blocks_(product.blocks), wide_(std::move(wide)), gemm_(std::move(gemm)) {}

  int64_t workspace_bytes() const override { return wide_bytes() + gemm_->workspace_bytes(); }

  void run(const Call& call) override {
    const auto floats = [&](size_t input) {
      return input < narrow_.size() ? Floats{call.inputs[input], narrow_[input].dtype} : Floats();
    };
    if (blocks_) {
      dequantize(queue_of(call),
                 {*blocks_, call.in<uint8_t>(kCodesInput), floats(kScalesInput), floats(kZeroPointsInput)},
                 wide_.dtype, call.workspace);
    } else {
      widen_to_float32(queue_of(call), floats(1), wide_.count(), static_cast<float*>(call.workspace));
    }
    const void* const inputs[] = {call.inputs[0], call.workspace, floats(2).data, floats(3).data};
    gemm_->run({inputs, call.outputs, static_cast<std::byte*>(call.workspace) + wide_bytes(), call.stream});
  }

 private:
  int64_t wide_bytes() const { return round_up(wide_.bytes(), kVectorBytes); }

  std::vector<TensorDesc> narrow_;
  std::optional<BlockGeometry> blocks_;
  TensorDesc wide_;
  KernelPtr gemm_;
};

KernelPtr create(const Problem& problem) {
  const std::optional<NarrowProduct> product = as_narrow_product(problem);
  if (!product) return nullptr;
  Problem wide = problem;
  wide.op = op::MatMul::name;
  wide.inputs[1] = {problem.outputs[0].dtype, {product->n, product->k}};
  if (product->blocks) {
    wide.param = schema::MatMulParam{.transpose_b = true};
    wide.inputs = {{wide.inputs[0].dtype, {product->m, product->k}}, wide.inputs[1]};
    wide.outputs[0].shape = {product->m, product->n};
  }
  wide.constants = Tensors(wide.inputs.size());
  KernelPtr gemm = cublas_gemm(wide);
  return gemm ? std::make_unique<WideningGemm>(problem, *product, wide.inputs[1], std::move(gemm)) : nullptr;
}

}  // namespace

Algorithms widening_gemm_algorithms() {
  return for_operators({op::NarrowMatMul::name, op::BlockQuantizedMatMul::name},
                       {{.name = "widened", .create = create}});
}

}  // namespace graven::dnn::cuda
