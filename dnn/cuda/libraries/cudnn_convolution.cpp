#include <algorithm>
#include <array>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/libraries/cudnn_plans.h"
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

using schema::ActivationKind;

enum TensorId : uint8_t { kX = 1, kW, kY, kBias, kZ, kFirstVirtual };

// What a convolution operation calls its attributes depends on its direction.
struct OperationNames {
  cudnnBackendDescriptorType_t type;
  Descriptor::Name convolution, x, w, y, alpha, beta;
};

#define GRAVEN_NAMES(type, prefix, x, w, y)                 \
  {CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, \
   prefix##CONV_DESC,                                       \
   prefix##x,                                               \
   prefix##w,                                               \
   prefix##y,                                               \
   prefix##ALPHA,                                           \
   prefix##BETA}

constexpr OperationNames kNames[] = {
    GRAVEN_NAMES(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    GRAVEN_NAMES(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
    GRAVEN_NAMES(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
};

// A convolution, and what follows it, as cuDNN operations.
class OperationBuilder {
 public:
  explicit OperationBuilder(const Convolution& c)
      : c_(c),
        g_(c.geometry),
        stored_(cudnn_type_of(c.dtype)),
        computed_(c.dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) {}

  std::vector<Descriptor> build(const EpiloguePlan* fused) {
    const bool has_z = fused != nullptr && fused->has_z();
    const bool has_relu = fused != nullptr && fused->activation().kind == ActivationKind::Relu;
    Descriptor value = result(fused == nullptr);
    std::vector operations{convolve(value)};
    const auto follow = [&](cudnnPointwiseMode_t mode, const std::optional<Descriptor>& operand,
                            bool is_last) {
      const Descriptor before = std::exchange(value, result(is_last));
      operations.push_back(pointwise(mode, before, operand, value));
    };
    if (has_z)
      follow(CUDNN_POINTWISE_ADD, tensor(kZ, g_.batch, g_.out_channels, spatial(&WindowAxis::out)), false);
    if (fused != nullptr)
      follow(CUDNN_POINTWISE_ADD, tensor(kBias, 1, g_.out_channels, Shape(is_planar(g_) ? 2 : 3, 1)),
             !has_relu);
    if (has_relu) follow(CUDNN_POINTWISE_RELU_FWD, std::nullopt, true);
    return operations;
  }

 private:
  // cuDNN takes two or three spatial axes.
  Shape spatial(int64_t WindowAxis::* field) const {
    return is_planar(g_) ? Shape{g_.height.*field, g_.width.*field}
                         : Shape{g_.depth.*field, g_.height.*field, g_.width.*field};
  }

  // The extents are in NCHW order in either format; the strides tell the formats apart.
  Descriptor tensor(int64_t id, int64_t count, int64_t channels, Shape extents) const {
    const ImageStrides image = g_.strides(channels, element_count(extents));
    Shape strides = contiguous_strides(extents);
    for (int64_t& stride : strides) stride *= image.pixel;
    extents.insert(extents.begin(), {count, channels});
    strides.insert(strides.begin(), {image.sample, image.channel});
    const bool is_virtual = id >= kFirstVirtual;
    return describe_tensor(id, is_virtual ? computed_ : stored_, extents, strides)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finalize();
  }

  Descriptor result(bool is_last) {
    return tensor(is_last ? int64_t{kY} : next_virtual_++, g_.batch, g_.out_channels,
                  spatial(&WindowAxis::out));
  }

  void set_factor(Descriptor& operation, Descriptor::Name name, double value) const {
    computed_ == CUDNN_DATA_DOUBLE ? operation.set(name, CUDNN_TYPE_DOUBLE, value)
                                   : operation.set(name, CUDNN_TYPE_FLOAT, static_cast<float>(value));
  }

  Descriptor convolve(const Descriptor& y) const {
    const Descriptor window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, computed_)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 c_.flipped ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{is_planar(g_) ? 2 : 3})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, spatial(&WindowAxis::pad_begin))
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, spatial(&WindowAxis::pad_end))
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, spatial(&WindowAxis::dilation))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spatial(&WindowAxis::stride))
            .finalize();
    const OperationNames& names = kNames[static_cast<int>(c_.direction)];
    Descriptor operation(names.type);
    operation.set(names.convolution, window)
        .set(names.x, tensor(kX, g_.batch, g_.in_channels, spatial(&WindowAxis::in)))
        .set(names.w, tensor(kW, g_.out_channels, g_.group_inputs(), spatial(&WindowAxis::taps)))
        .set(names.y, y);
    set_factor(operation, names.alpha, 1);
    set_factor(operation, names.beta, 0);
    return operation.finalize();
  }

  Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& x,
                       const std::optional<Descriptor>& operand, const Descriptor& y) const {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, computed_);
    if (!operand)
      function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    if (operand) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *operand);
    return operation.finalize();
  }

  const Convolution& c_;
  const WindowGeometry& g_;
  cudnnDataType_t stored_, computed_;
  int64_t next_virtual_ = kFirstVirtual;
};

bool can_fuse(const Convolution& c, const EpiloguePlan& plan) {
  return plan.has_bias() && plan.is_per_channel() && libraries_fuse(plan.activation()) &&
         c.dtype != DType::Float64 && c.geometry.groups == 1;
}

// Some engines for the filter's gradient ignore the padding at the end, and then read beyond dy.
bool needs_uneven_padding(const WindowGeometry& g) {
  return std::ranges::any_of(std::array{g.depth, g.height, g.width}, [](const WindowAxis& axis) {
    const int64_t room = axis.in + 2 * axis.pad_begin - (axis.taps - 1) * axis.dilation - 1;
    return room < 0 || room / axis.stride + 1 != axis.out;
  });
}

// Some engines fill the tensor cores' tiles with several narrow groups, and zeros between their weights.
bool may_merge_groups(const Convolution& c) {
  constexpr int64_t kWidestMerged = 32;
  const WindowGeometry& g = c.geometry;
  return c.direction != Direction::BackwardFilter && g.groups > 1 &&
         std::min(g.group_inputs(), g.group_outputs()) <= kWidestMerged;
}

enum class Kind : uint8_t { Fused, Plain, Atomic };

template <Kind kKind, size_t kRank>
KernelPtr create(const Problem& problem) {
  const Convolution c = describe_convolution(problem);
  const EpiloguePlan epilogue(problem);
  constexpr bool kIsFused = kKind == Kind::Fused;
  // Its lesser engines for a depthwise convolution take long to build, and never win.
  if (has_empty_input(problem) || (kIsFused && !can_fuse(c, epilogue)) ||
      (kRank > 0 && is_depthwise(c.geometry)))
    return nullptr;
  if (c.direction == Direction::Forward && as_gemm(problem) && is_tiny(as_gemm(problem).value()))
    return nullptr;
  if (c.direction == Direction::BackwardFilter && needs_uneven_padding(c.geometry)) return nullptr;
  const CudaDevice& device = device_of(problem);
  const DeviceScope scope(device.ordinal());
  const bool uses_tensor_cores = c.dtype != DType::Float32 || device.allows_tf32();
  const CudnnPlanPtr plan = device.cudnn_plans().find(
      fmt::format("{} {} {}", problem.key(), problem.outputs[0], static_cast<int>(kKind)),
      [&] { return OperationBuilder(c).build(kIsFused ? &epilogue : nullptr); },
      {.allows_tensor_cores = uses_tensor_cores, .reproducible = kKind != Kind::Atomic}, kRank);
  if (!plan) return nullptr;
  std::vector<int64_t> ids{kX, kW, kY, kBias, kZ};
  ids.resize(kIsFused ? problem.inputs.size() + 1 : 3);
  const bool ends_in_relu = kIsFused && epilogue.activation().kind == ActivationKind::Relu;
  const bool loses_infinities =
      uses_tensor_cores && !ends_in_relu && c.direction != Direction::BackwardFilter;
  return make_kernel(
      [=](const Call& call) {
        const Convolution bound = with_addresses(c, call, epilogue.whole(call));
        const void* const addresses[] = {bound.x, bound.w, bound.y, bound.epilogue.bias, bound.epilogue.z};
        plan->run(call, ids, std::span(addresses, ids.size()));
        if (loses_infinities || may_merge_groups(c))
          repair_zeros_and_nans(queue_of(call), kIsFused ? bound : with_addresses(c, call));
        if (!kIsFused) epilogue.apply(call, bound.epilogue);
      },
      plan->workspace_bytes());
}

}  // namespace

Algorithms cudnn_algorithms() {
  using enum Kind;
  return concatenate({
      for_operators({"ConvBias"}, {{.name = "cudnn_fused", .create = create<Fused, 0>},
                                   {.name = "cudnn_fused_2", .create = create<Fused, 1>},
                                   {.name = "cudnn_fused_3", .create = create<Fused, 2>},
                                   {.name = "cudnn_fused_4", .create = create<Fused, 3>}}),
      for_operators({"Convolution", "ConvBias", "ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                    {{.name = "cudnn", .create = create<Plain, 0>},
                     {.name = "cudnn_2", .create = create<Plain, 1>},
                     {.name = "cudnn_3", .create = create<Plain, 2>}}),
      for_operators({"ConvolutionBackwardData", "ConvolutionBackwardFilter"},
                    {{.name = "cudnn_atomic", .create = create<Atomic, 0>, .reproducible = false}}),
  });
}

}  // namespace graven::dnn::cuda
