#include "dnn/cpu/conv/winograd_tiles.h"

namespace graven::dnn::cpu {
namespace {

// Folding fills a window up with zero weights, which do not count.
int64_t whole_taps_of(const WindowGeometry& given) {
  const auto [fewer, more] = std::minmax(given.height.taps, given.width.taps);
  return (fewer == 1 ? more : fewer) / given.width.stride;
}

// Whether some tap has a weight of zero for every pair of channels, as in a filter that is masked to be
// causal.
bool has_masked_tap(const WindowGeometry& g, const float* w) {
  const auto is_zero = [](float weight) { return weight == 0; };
  for (int64_t tap = 0; tap < g.taps(); ++tap) {
    bool is_masked = true;
    for (int64_t output = 0; is_masked && output < g.out_channels; ++output) {
      const float* row = w + (output * g.taps() + tap) * g.group_inputs();
      is_masked = std::all_of(row, row + g.group_inputs(), is_zero);
    }
    if (is_masked) return true;
  }
  return false;
}

}  // namespace

const simd::WinogradKernels* winograd_kernels_for(const WindowGeometry& g, int64_t points) {
  const bool is_line = g.height.taps == 1 || g.width.taps == 1;
  if (g.height.stride != 1 || g.width.stride != 1 || (!is_line && g.height.taps != g.width.taps))
    return nullptr;
  return simd::winograd_kernels(points, std::max(g.height.taps, g.width.taps), is_line ? 1 : 2);
}

bool TiledConvolution::supports(const Problem& problem, int method_points) {
  return ConvolutionKernel::supports(problem) && problem.inputs[0].rank() <= 4 &&
         winograd_kernels_for(convolution_geometry(problem), method_points) != nullptr;
}

TiledConvolution::TiledConvolution(const Problem& problem, int method_points, const Problem& given)
    : DenseConvolution(problem),
      kernels(*winograd_kernels_for(g, method_points)),
      down(g.height, method_points),
      across(g.width, method_points),
      direct_(given, workspace),
      whole_taps_(whole_taps_of(convolution_geometry(given))),
      is_accurate_(workspace.add<bool>(tile_count)),
      zeros_(g.in_channels) {
  // One more element follows the channels' scales: 1 if the filter has a masked tap, else 0.
  const auto weigh = [this](const float* w, int64_t group, float* scales) {
    if (group == 0) scales[g.in_channels] = has_masked_tap(g, w) ? 1 : 0;
    const int64_t rows = g.group_outputs() * g.taps();
    simd::weigh_channels(w + group * rows * g.group_inputs(), rows, g.group_inputs(),
                         scales + group * g.group_inputs());
  };
  const std::string layout = fmt::format("channel scales {}", g.groups);
  channel_scales_ = {problem, 1, layout, g.in_channels + 1, g.groups, weigh, workspace};
  const auto fill = [&](PixelOffsets& offsets, int64_t rows, int64_t columns, int64_t height, int64_t width,
                        int64_t channels) {
    // Such a tile never lies within the image, and its offsets could overflow.
    if (g.height.dilation * (rows - 1) >= height) return;
    for (int64_t i = 0; i < rows * columns; ++i)
      offsets[i] = (i / columns * g.height.dilation * width + i % columns * g.width.dilation) * channels;
  };
  fill(input_offsets_, down.points, across.points, g.height.in, g.width.in, g.in_channels);
  fill(output_offsets_, down.outputs, across.outputs, g.height.out, g.width.out, g.out_channels);
}

void TiledConvolution::prepare(Weights& weights, Stream& stream) {
  channel_scales_.prepare(weights, stream);
  filter.prepare(weights, stream);
}

void TiledConvolution::run_on(const Call& call, const float* image) {
  image_ = image;
  scales_ = channel_scales_.get(call);
  compute_tiles(call);
  if (std::ranges::all_of(std::span(is_accurate_.in(call), tile_count), std::identity())) return;
  direct_.compute_where(call, [&](int64_t index) {
    const Pixel pixel = g.out_pixel(index);
    const int64_t row = pixel.n * down.count + down.tile_of(pixel.y);
    return !is_accurate(call, row * across.count + across.tile_of(pixel.x));
  });
}

void TiledConvolution::transform_input(const Call& call, int64_t tile, const Pixel& corner, float* points,
                                       int64_t point_stride, int64_t spread) const {
  const InputPixels pixels = inputs_at(corner);
  kernels.transform_input(pixels.data(), g.in_channels, points, point_stride, spread);
  simd::WinogradPatch patch{.pixels = pixels.data(),
                            .channels = g.group_inputs(),
                            .scales = scales_,
                            .rows = down.outputs_inside(corner.y),
                            .columns = across.outputs_inside(corner.x),
                            .taps = whole_taps_};
  // Under a mask, a huge pixel can lie in a window and add nothing to its sum. So no pixel may dwarf another.
  const bool is_masked = scales_[g.in_channels] != 0;
  if (is_masked) {
    patch.rows = down.points;
    patch.columns = across.points;
    patch.taps = 1;
  }
  if (across.points == 1) std::swap(patch.rows, patch.columns);
  while (patch.first_channel < g.in_channels && kernels.is_accurate(patch))
    patch.first_channel += patch.channels;
  is_accurate_.in(call)[tile] = patch.first_channel == g.in_channels;
}

TiledConvolution::InputPixels TiledConvolution::inputs_at(const Pixel& corner) const {
  const int64_t top = g.height.source(corner.y, 0);
  const int64_t left = g.width.source(corner.x, 0);
  const auto address = [&](int64_t y, int64_t x) {
    return image_ + ((corner.n * g.height.in + y) * g.width.in + x) * g.in_channels;
  };
  InputPixels pixels;
  if (top >= 0 && left >= 0 && g.height.source(corner.y, down.points - 1) < g.height.in &&
      g.width.source(corner.x, across.points - 1) < g.width.in) {
    const float* first = address(top, left);
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = first + input_offsets_[i];
    return pixels;
  }
  const float** pixel = pixels.data();
  for (int64_t i = 0, y = top; i < down.points; ++i, y += g.height.dilation) {
    for (int64_t j = 0, x = left; j < across.points; ++j, x += g.width.dilation)
      *pixel++ = g.height.inside(y) && g.width.inside(x) ? address(y, x) : zeros_.data();
  }
  return pixels;
}

TiledConvolution::PixelOffsets TiledConvolution::outputs_at(const Pixel& corner) const {
  const auto offset = [&](int64_t y, int64_t x) {
    return ((corner.n * g.height.out + y) * g.width.out + x) * g.out_channels;
  };
  const int64_t bottom = corner.y + down.period - g.height.dilation;
  const int64_t right = corner.x + across.period - g.width.dilation;
  PixelOffsets pixels;
  if (bottom < g.height.out && right < g.width.out) {
    const int64_t first = offset(corner.y, corner.x);
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = first + output_offsets_[i];
    return pixels;
  }
  int64_t* pixel = pixels.data();
  for (int64_t y = corner.y; y <= bottom; y += g.height.dilation) {
    for (int64_t x = corner.x; x <= right; x += g.width.dilation)
      *pixel++ = y < g.height.out && x < g.width.out ? offset(y, x) : -1;
  }
  return pixels;
}

}  // namespace graven::dnn::cpu
