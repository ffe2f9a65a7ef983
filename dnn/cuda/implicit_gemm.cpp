#include "dnn/cuda/kernels/implicit_gemm.h"

#include <algorithm>
#include <bit>

#include "dnn/cuda/algorithms.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/linear.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

constexpr int64_t kChunk = kVectorBytes / sizeof(Half);

// A product is a convolution over one row of cells.
std::optional<WindowGeometry> geometry_of(const Problem& problem) {
  if (problem.op != "MatMul") {
    const Convolution c = describe_convolution(problem);
    const bool fits =
        c.geometry.channels_last && c.geometry.groups == 1 && is_planar(c.geometry) && !c.flipped;
    return fits ? std::optional(c.geometry) : std::nullopt;
  }
  const MatMulGeometry g = as_product(problem).value();
  if (g.batch != 1 || g.a.column != 1 || g.a.row != g.depth) return std::nullopt;
  return WindowGeometry{.in_channels = g.depth,
                        .out_channels = g.columns,
                        .width = {.in = g.rows, .out = g.rows},
                        .channels_last = true};
}

bool has_int_offsets(const WindowGeometry& g) {
  const auto span = [](const WindowAxis& axis) {
    return static_cast<double>(axis.pad_begin + axis.in + axis.pad_end + axis.stride +
                               (axis.taps - 1) * axis.dilation);
  };
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double channels = real(g.in_channels + kChunk);
  return std::max({real(g.batch) * span(g.height) * span(g.width) * channels,
                   real(g.batch * g.out_cells() * g.out_channels),
                   real(g.taps() * g.out_channels) * channels * 2}) < 0x1p31;
}

int64_t tile_count(const WindowGeometry& g, int rows, int columns) {
  return ceil_div(g.batch * g.out_cells(), rows) * ceil_div(g.out_channels, columns);
}

int64_t depth_steps(const WindowGeometry& g) {
  return ceil_div(g.taps() * g.in_channels, kGemmDepthStep);
}

// As many as leave each block two steps and a multiprocessor of its own.
int most_splits(const WindowGeometry& g, int rows, int columns, const Hardware& hardware) {
  const int64_t most = std::min<int64_t>(
      {kMaxGemmSplits, depth_steps(g) / 2, hardware.multiprocessors * 3 / 2 / tile_count(g, rows, columns)});
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

// The largest tile that still fills the chip.
GemmTiling tiling_by_rule(const WindowGeometry& g, const Hardware& hardware) {
  const auto wastes_little = [&](int columns) {
    return round_up(g.out_channels, columns) * 3 <= g.out_channels * 4;
  };
  for (const GemmTiling tiling : {GemmTiling{128, 128}, {128, 64}, {64, 64}, {128, 32}}) {
    if (wastes_little(tiling.columns) &&
        tile_count(g, tiling.rows, tiling.columns) >= hardware.multiprocessors)
      return tiling;
  }
  return {64, 32, depth_steps(g) >= 8 ? most_splits(g, 64, 32, hardware) : 1};
}

// The libraries' kernels are the better ones once arithmetic is the limit.
bool leaves_to_libraries(const WindowGeometry& g, const EpiloguePlan& plan, const Hardware& hardware) {
  const auto kind = plan.activation().kind;
  const bool is_fused_there =
      kind == schema::ActivationKind::Identity || kind == schema::ActivationKind::Relu;
  return is_fused_there && g.in_channels % kChunk == 0 && depth_steps(g) >= 8 &&
         tile_count(g, 128, 128) >= hardware.multiprocessors / 2;
}

class ImplicitGemm final : public Kernel {
 public:
  ImplicitGemm(const Problem& problem, const WindowGeometry& g, GemmTiling tiling, bool recommended)
      : given_(g), plan_(problem), tiling_(tiling), recommended_(recommended) {
    convolution_.geometry = g;
    if (problem.op == "MatMul") filter_strides_ = as_product(problem).value().b;
    if (g.in_channels % kChunk != 0) pad_channels();
  }

  int64_t workspace_bytes() const override {
    return padding_ ? padding_->rows * padding_->to_width * padding_->to_channels * int64_t{sizeof(Half)} : 0;
  }
  bool recommended() const override { return recommended_; }
  bool may_overwrite(size_t input) const override { return input == 3 && plan_.is_per_channel(); }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    if (!padding_ && filter_strides_.row == 1) return;
    const WindowGeometry& g = convolution_.geometry;
    const int64_t channels = padding_ ? padding_->to_channels : g.in_channels;
    const int64_t row_length = g.width.taps * g.in_channels;
    const int64_t count = g.out_channels * g.height.taps * row_length;
    const std::string layout =
        fmt::format("rows of {} by {}, from {}", row_length, channels, filter_strides_.row);
    filter_ = weights.pack(1, layout, count * int64_t{sizeof(Half)}, [&](const void* source, void* packed) {
      std::fill_n(static_cast<Half*>(packed), count, Half());
      for (int64_t cell = 0; cell < g.out_channels * given_.taps(); ++cell) {
        const Half* from = static_cast<const Half*>(source) + cell * filter_strides_.column;
        Half* to = static_cast<Half*>(packed) + cell / given_.width.taps * row_length +
                   cell % given_.width.taps * channels;
        for (int64_t c = 0; c < given_.in_channels; ++c) to[c] = from[c * filter_strides_.row];
      }
    });
  }

  void run(const Call& call) override {
    plan_.around(call, [&](const Epilogue& epilogue) {
      Convolution c = with_addresses(convolution_, call, epilogue);
      if (filter_ != nullptr) c.w = const_cast<void*>(filter_);
      if (padding_) {
        padding_->from = std::exchange(c.x, call.workspace);
        padding_->to = call.workspace;
        cuda::run(queue_of(call), *padding_);
      }
      run_implicit_gemm(queue_of(call), c, tiling_);
    });
  }

 private:
  // An image of up to 4 channels under an even stride, as in a network's stem, takes two cells to a chunk.
  void pad_channels() {
    WindowGeometry& g = convolution_.geometry;
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    padding_ = {g.batch * g.height.in, narrow(g.width.in), narrow(g.in_channels), narrow(g.width.in),
                narrow(round_up(g.in_channels, kChunk))};
    if (g.in_channels <= kChunk / 2 && g.width.stride % 2 == 0 && g.width.dilation == 1) {
      padding_->left = narrow(g.width.pad_begin);
      g.width = {.out = g.width.out, .taps = ceil_div(g.width.taps, 2), .stride = g.width.stride / 2};
      g.width.in = g.width.source(g.width.out - 1, g.width.taps - 1) + 1;
      padding_->to_width = narrow(2 * g.width.in);
      padding_->to_channels = kChunk / 2;
    }
    g.in_channels = round_up(g.in_channels, kChunk);
  }

  WindowGeometry given_;
  Convolution convolution_{DType::Float16, Direction::Forward};
  EpiloguePlan plan_;
  GemmTiling tiling_;
  bool recommended_;
  MatrixStrides filter_strides_{1, given_.in_channels};
  std::optional<ChannelPadding> padding_;
  const void* filter_ = nullptr;
};

template <int kRows, int kColumns, bool kSplit>
KernelPtr create(const Problem& problem) {
  const Hardware& hardware = device_of(problem).hardware();
  if (!hardware.has_warpgroups || problem.outputs[0].dtype != DType::Float16 || !problem.is_constant(1) ||
      has_empty_input(problem))
    return nullptr;
  const std::optional<WindowGeometry> g = geometry_of(problem);
  if (!g || g->out_channels % kChunk != 0 || !has_int_offsets(*g)) return nullptr;
  const GemmTiling tiling{kRows, kColumns, kSplit ? most_splits(*g, kRows, kColumns, hardware) : 1};
  if (kSplit && tiling.splits == 1) return nullptr;
  const GemmTiling ruled = tiling_by_rule(*g, hardware);
  const std::optional<MatMulGeometry> product = as_product(problem);
  const bool recommended = ruled.rows == kRows && ruled.columns == kColumns &&
                           ruled.splits == tiling.splits && !(product && is_tiny(*product)) &&
                           !leaves_to_libraries(*g, EpiloguePlan(problem), hardware);
  return std::make_unique<ImplicitGemm>(problem, *g, tiling, recommended);
}

}  // namespace

Algorithms implicit_gemm_algorithms() {
  return for_operators({"Convolution", "ConvBias", "MatMul"},
                       {{.name = "gemm_128x128", .create = create<128, 128, false>},
                        {.name = "gemm_128x64", .create = create<128, 64, false>},
                        {.name = "gemm_128x32", .create = create<128, 32, false>},
                        {.name = "gemm_64x128", .create = create<64, 128, false>},
                        {.name = "gemm_64x64", .create = create<64, 64, false>},
                        {.name = "gemm_64x32", .create = create<64, 32, false>},
                        {.name = "gemm_64x128_split", .create = create<64, 128, true>},
                        {.name = "gemm_64x64_split", .create = create<64, 64, true>},
                        {.name = "gemm_64x32_split", .create = create<64, 32, true>}});
}

}  // namespace graven::dnn::cuda
