#include "runtime/ceilings.h"

#include "opr/matmul.h"
#include "runtime/cost.h"
#include "runtime/planning/algorithm_choice.h"
#include "runtime/planning/timing.h"
#include "schema/matmul.h"

namespace graven::runtime {

double copy_rate(const dnn::Device& device, dnn::Stream& stream) {
  constexpr int kRuns = 5;
  const TensorDesc desc{DType::Float32, {int64_t{1} << 27}};
  const Buffer from = sample_buffer(desc, device, stream);
  const Buffer to = device.allocate(desc.bytes());
  double best = INFINITY;
  for (int run = 0; run < kRuns; ++run)
    best = std::min(best, stream.time([&] { stream.copy(to.get(), from.get(), desc.bytes()); }));
  return 2 * static_cast<double>(desc.bytes()) / best;
}

double gemm_rate(DType dtype, const dnn::Device& device, dnn::Stream& stream) {
  const TensorDesc matrix{dtype, {4096, 4096}};
  const dnn::Problem problem{.op = "MatMul",
                             .param = schema::MatMulParam{.transpose_b = true},
                             .inputs = {matrix, matrix},
                             .outputs = {matrix},
                             .constants = Tensors(2),
                             .device = &device};
  TuningRecords unused;
  double seconds = 0;
  stream.enter([&] {
    const Choice choice = choose_algorithm(problem, {}, unused, stream);
    seconds = KernelTimer(problem, stream).time(*choice.kernel, INFINITY);
  });
  return flops_of(kOperatorType<opr::MatMul>, problem) / seconds;
}

}  // namespace graven::runtime
