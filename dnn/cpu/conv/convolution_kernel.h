#pragma once

#include "dnn/cpu/conv/family.h"
#include "dnn/cpu/gemm/epilogue.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"
#include "schema/convolution.h"

namespace graven::dnn::cpu {

inline bool is_pointwise(const WindowGeometry& g) {
  const auto reads_in_order = [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.in == axis.out;
  };
  return reads_in_order(g.depth) && reads_in_order(g.height) && reads_in_order(g.width);
}

// What the fast convolutions share: NHWC, a packed filter and a fused epilogue.
class ConvolutionKernel : public Kernel {
 public:
  static bool supports(const Problem& problem, DType dtype = DType::Float32) {
    return is_plain_convolution(problem, dtype) && Epilogue::supports(problem);
  }

  int64_t workspace_bytes() const override { return workspace.bytes(); }
  bool may_overwrite(size_t input) const override { return epilogue.is_addend(input); }
  void prepare(Weights& weights, Stream& stream) override { filter.prepare(weights, stream); }
  const float* packed_filter(const Call& call) const { return filter.get(call); }

 protected:
  explicit ConvolutionKernel(const Problem& problem)
      : g(convolution_geometry(problem)),
        threads(threads_of(problem)),
        epilogue(problem, problem.param.as<schema::ConvolutionParam>().activation) {}

  const WindowGeometry g;
  const int threads;
  const Epilogue epilogue;
  WorkspaceLayout workspace;
  PackedOperand filter;
};

inline Algorithms convolution_rows(std::string_view name, KernelPtr (*create)(const Problem&)) {
  return for_operators({"ConvBias", "Convolution"}, {{.name = name, .create = create}});
}

}  // namespace graven::dnn::cpu
