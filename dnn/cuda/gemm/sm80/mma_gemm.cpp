#include "dnn/cuda/gemm/sm80/mma_gemm.h"

#include <algorithm>
#include <cstring>

#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

// Offsets into x, positions along an axis, rows and the indices of blocks are ints.
bool has_int_indices(const WindowGeometry& g) {
  constexpr int64_t kLimit = 1 << 30;
  const auto span = [](const WindowAxis& axis) {
    return axis.in + axis.out * axis.stride + axis.taps * axis.dilation + axis.pad_begin;
  };
  const int64_t rows = g.batch * g.out_pixels();
  return std::max({span(g.depth), span(g.height), span(g.width), rows, g.taps() * g.in_channels,
                   ceil_div(rows, 64) * g.out_channels}) < kLimit &&
         g.batch * g.in_strides().sample < 4 * kLimit;
}

class MmaKernel final : public Kernel {
 public:
  MmaKernel(const Problem& problem, const MmaShape& shape, MmaGemm::Tiling tiling)
      : gemm_{problem.outputs[0].dtype, as_convolution(problem).value(), tiling},
        plan_(problem),
        steps_(shape.steps),
        filter_strides_(filter_strides_of(problem)),
        partial_sums_(tiling.split_k > 1 ? tiling.split_k * problem.outputs[0].count() : 0) {}

  int64_t workspace_bytes() const override { return partial_sums_ * int64_t{sizeof(float)}; }
  bool may_overwrite(size_t input) const override { return input == 3 && plan_.is_per_channel(); }
  bool takes_row_strides() const override { return plan_.takes_row_strides() && partial_sums_ == 0; }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    const int64_t bytes = steps_ * gemm_.geometry.out_channels * MmaGemm::kStepBytes;
    gemm_.w = weights.pack(
        1, fmt::format("mma steps of {} filters from {}", gemm_.geometry.out_channels, filter_strides_.row),
        bytes, [&](const void* source, void* packed) {
          std::memset(packed, 0, bytes);
          size_of(gemm_.dtype) == sizeof(float) ? pack<float>(source, packed)
                                                : pack<uint16_t>(source, packed);
        });
  }

  void run(const Call& call) override {
    gemm_.x = call.inputs[0];
    gemm_.y = call.outputs[0];
    gemm_.pixel_strides = pixel_strides_of(gemm_.geometry, call);
    gemm_.partial_sums = static_cast<float*>(call.workspace);
    plan_.around(call, [&](const Epilogue& epilogue) {
      gemm_.epilogue = epilogue;
      cuda::run(queue_of(call), gemm_);
    });
  }

 private:
  template <class T>
  void pack(const void* source, void* packed) const {
    constexpr int64_t kStepK = MmaGemm::kStepBytes / sizeof(T);
    const WindowGeometry& g = gemm_.geometry;
    const int64_t k = g.taps() * g.group_inputs();
    auto* to = static_cast<T*>(packed);
    for (int64_t first = 0; first < k; first += kStepK) {
      for (int64_t filter = 0; filter < g.out_channels; ++filter, to += kStepK) {
        const T* from =
            static_cast<const T*>(source) + filter * filter_strides_.column + first * filter_strides_.row;
        for (int64_t i = 0; i < std::min(kStepK, k - first); ++i) to[i] = from[i * filter_strides_.row];
      }
    }
  }

  MmaGemm gemm_;
  EpiloguePlan plan_;
  int64_t steps_;
  MatrixStrides filter_strides_;
  int64_t partial_sums_;
};

template <int kM, int kN, bool kSplitK = false>
KernelPtr create(const Problem& problem) {
  const std::optional<MmaShape> shape = mma_shape(problem);
  // Split floats take too many registers for the largest tile.
  if (!shape || (kN == 128 && problem.outputs[0].dtype == DType::Float32)) return nullptr;
  MmaGemm::Tiling tiling{kM, kN};
  if (kSplitK) tiling.split_k = shape->most_split_k(tiling, device_of(problem).hardware());
  if (kSplitK && tiling.split_k == 1) return nullptr;
  return std::make_unique<MmaKernel>(problem, *shape, tiling);
}

}  // namespace

int64_t MmaShape::tiles(const MmaGemm::Tiling& tiling) const {
  return groups * ceil_div(m, tiling.m) * ceil_div(n, tiling.n);
}

int MmaShape::most_split_k(const MmaGemm::Tiling& tiling, const Hardware& hardware) const {
  constexpr int64_t kLeastSteps = 3, kMostParts = 32;
  const int64_t to_fill_chip = int64_t{3} * hardware.multiprocessors / tiles(tiling);
  return static_cast<int>(std::clamp<int64_t>(std::min(to_fill_chip, steps / kLeastSteps), 1, kMostParts));
}

std::optional<MmaShape> mma_shape(const Problem& problem) {
  const DType dtype = problem.outputs[0].dtype;
  if (!is_usual_float(dtype)) return std::nullopt;
  const std::optional<WindowGeometry> g = as_convolution(problem);
  if (!g || !has_int_indices(*g) || (g->groups > 1 && is_depthwise(*g))) return std::nullopt;
  return MmaShape{g->groups, g->batch * g->out_pixels(), g->group_outputs(),
                  ceil_div(g->taps() * g->group_inputs() * size_of(dtype), MmaGemm::kStepBytes)};
}

std::string mma_algorithm_name(const MmaGemm::Tiling& tiling) {
  return fmt::format("mma_{}x{}{}", tiling.m, tiling.n, tiling.split_k > 1 ? "_split_k" : "");
}

Algorithms mma_gemm_algorithms() {
  return for_operators({"Convolution", "ConvBias", "MatMul"},
                       {{.name = "mma_128x64", .create = create<128, 64>},
                        {.name = "mma_128x128", .create = create<128, 128>},
                        {.name = "mma_128x32", .create = create<128, 32>},
                        {.name = "mma_64x64", .create = create<64, 64>},
                        {.name = "mma_64x32", .create = create<64, 32>},
                        {.name = "mma_128x64_split_k", .create = create<128, 64, true>},
                        {.name = "mma_64x64_split_k", .create = create<64, 64, true>},
                        {.name = "mma_64x32_split_k", .create = create<64, 32, true>}});
}

}  // namespace graven::dnn::cuda
