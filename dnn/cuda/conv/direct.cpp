// Convolutions by their definition, for what nothing else takes.
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/conv/family.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

KernelPtr direct_convolution(const Problem& problem) {
  return make_kernel([c = describe_convolution(problem), plan = EpiloguePlan(problem)](const Call& call) {
    plan.around(call, [&](const Epilogue& epilogue) {
      run_direct(queue_of(call), with_addresses(c, call, epilogue));
    });
  });
}

}  // namespace

Algorithms direct_algorithms() {
  return for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                       {{.name = "direct", .create = direct_convolution, .naive = true}});
}

}  // namespace graven::dnn::cuda
