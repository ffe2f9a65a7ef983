// What these do not take falls to the portable kernels.
#include "dnn/cuda/quantized/weightless.h"
#include "dnn/cuda/quantized/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"
#include "dnn/quantized_geometry.h"
#include "schema/pooling.h"

namespace graven::dnn::cuda {
namespace {

template <bool kIsInverse>
KernelPtr convert(const Problem& problem) {
  const int64_t count = problem.inputs[0].count();
  if (problem.inputs[1].count() != 1 || problem.inputs[2].count() != 1 || count % 4 != 0) return nullptr;
  return make_kernel([count, is_signed = problem.inputs[2].dtype == DType::Int8](const Call& call) {
    run(queue_of(call), QuantizeConversion{kIsInverse, is_signed, count, call.inputs[0], call.in<float>(1),
                                           call.in<uint8_t>(2), call.outputs[0]});
  });
}

KernelPtr add(const Problem& problem) {
  const int64_t count = problem.inputs[0].count();
  const math::Requantization steps = requantization_of(problem);
  if (count % kVectorBytes != 0 || !can_add_vectors(steps)) return nullptr;
  return make_kernel([=](const Call& call) {
    run(queue_of(call),
        QuantizedAddition{steps, count, call.inputs[0], call.inputs[steps.z_input], call.outputs[0]});
  });
}

KernelPtr max_pooling(const Problem& problem) {
  const TensorDesc& x = problem.inputs[0];
  if (!is_byte(x.dtype) || x.rank() > 4 ||
      problem.param.as<schema::PoolingParam>().mode != schema::PoolingMode::Max)
    return nullptr;
  const WindowGeometry g = pooling_geometry(problem);
  if (!g.channels_last || g.in_channels % kVectorBytes != 0 || !fits_in_ints(g) ||
      !every_window_meets_image(g))
    return nullptr;
  return make_kernel([g, is_signed = x.dtype == DType::Int8](const Call& call) {
    run(queue_of(call), QuantizedMaxPooling{g, is_signed, call.inputs[0], call.outputs[0]});
  });
}

}  // namespace

Algorithms quantized_weightless_algorithms() {
  return {{"Dequantize", "vector", convert<true>},
          {"Pooling", "bytes", max_pooling},
          {"Quantize", "vector", convert<false>},
          {"QuantizedAdd", "vector", add}};
}

}  // namespace graven::dnn::cuda
