#include "dnn/cpu/conv/winograd_tiles.h"

#include "dnn/filter_zeros.h"

namespace graven::dnn::cpu {
namespace {

// Folding fills a window up with zero weights, which do not count.
int64_t whole_taps_of(const WindowGeometry& given, const WindowGeometry& folded) {
  if (!is_planar(given)) return std::max(folded.height.taps, folded.width.taps);
  const auto [fewer, more] = std::minmax(given.height.taps, given.width.taps);
  return fewer == 1 ? more / (folded.in_channels / given.in_channels) : fewer / given.width.stride;
}

}  // namespace

WindowAxis stacked_axis(const WindowGeometry& g) {
  return is_identity(g.height) && is_identity(g.width) ? WindowAxis() : g.depth;
}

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
      stack_(stacked_axis(convolution_geometry(given))),
      channels_(g.in_channels / stack_.taps),
      direct_(given, workspace),
      whole_taps_(whole_taps_of(convolution_geometry(given), g)),
      is_accurate_(workspace.add<bool>(tile_count)),
      zeros_(g.in_channels) {
  const auto weigh = [this](const float* w, int64_t group, float* packed) { weigh_group(w, group, packed); };
  const std::string layout = fmt::format("channel scales {} {}", g.groups, whole_taps_);
  channel_scales_ = {problem, 1, layout, 2 * g.in_channels + 2 * g.groups, g.groups, weigh, workspace};
  const auto fill = [&](PixelOffsets& offsets, int64_t rows, int64_t columns, int64_t height, int64_t width,
                        int64_t channels) {
    // Such a tile never lies within the image, and its offsets could overflow.
    if (g.height.dilation * (rows - 1) >= height) return;
    for (int64_t i = 0; i < rows * columns; ++i)
      offsets[i] = (i / columns * g.height.dilation * width + i % columns * g.width.dilation) * channels;
  };
  fill(input_offsets_, down.points, across.points, g.height.in, g.width.in, channels_);
  fill(output_offsets_, down.outputs, across.outputs, g.height.out, g.width.out, g.out_channels);
}

// The packed form is the channels' scales; the same, but 0 where some output skips the channel; and for each
// group whether there is such a channel, and whether it masks taps.
void TiledConvolution::weigh_group(const float* w, int64_t group, float* packed) const {
  const int64_t channels = g.group_inputs();
  const float* own = w + group * g.group_outputs() * g.taps() * channels;
  float* scales = packed + group * channels;
  simd::weigh_channels(own, g.group_outputs() * g.taps(), channels, scales);
  const FilterZeros zeros = find_filter_zeros(own, g.group_outputs(), g.taps(), channels, [&](int64_t tap) {
    return tap / g.width.taps < whole_taps_ && tap % g.width.taps < whole_taps_;
  });
  for (int64_t c = 0; c < channels; ++c) scales[g.in_channels + c] = zeros.skips_channel[c] ? 0 : scales[c];
  float* flags = packed + 2 * (g.in_channels + group);
  flags[0] = std::ranges::count(zeros.skips_channel, true) > 0 ? 1 : 0;
  flags[1] = zeros.masks_taps ? 1 : 0;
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
  if (!is_identity(stack_)) {
    is_accurate_.in(call)[tile] = transform_planes(corner, points, point_stride);
    return;
  }
  const InputPixels pixels = inputs_at(corner);
  kernels.transform_input(pixels.data(), g.in_channels, points, point_stride, spread);
  int64_t group = 0;
  while (group < g.groups && kernels.is_accurate(patch_of(pixels, corner, group))) ++group;
  is_accurate_.in(call)[tile] = group == g.groups;
}

// The tile is accurate if it is so in each plane that it reads.
bool TiledConvolution::transform_planes(const Pixel& corner, float* points, int64_t point_stride) const {
  bool is_accurate = true;
  for (int64_t tap = 0; tap < stack_.taps; ++tap) {
    const int64_t plane = stack_.source(corner.n % stack_.out, tap);
    InputPixels pixels;
    if (stack_.inside(plane)) {
      pixels = inputs_at({.n = corner.n / stack_.out * stack_.in + plane, .y = corner.y, .x = corner.x});
    } else {
      pixels.fill(zeros_.data());
    }
    kernels.transform_input(pixels.data(), channels_, points + tap * channels_, point_stride, 1);
    simd::WinogradPatch patch = patch_of(pixels, corner, 0);
    patch.channels = channels_;
    patch.scales += tap * channels_;
    patch.window_scales += tap * channels_;
    is_accurate = is_accurate && kernels.is_accurate(patch);
  }
  return is_accurate;
}

simd::WinogradPatch TiledConvolution::patch_of(const InputPixels& pixels, const Pixel& corner,
                                               int64_t group) const {
  const float* flags = scales_ + 2 * (g.in_channels + group);
  // Under a mask, a window may have to make do with any one of its pixels.
  const bool is_masked = flags[1] != 0;
  simd::WinogradPatch patch{.pixels = pixels.data(),
                            .first_channel = group * g.group_inputs(),
                            .channels = g.group_inputs(),
                            .scales = scales_,
                            .window_scales = flags[0] != 0 ? scales_ + g.in_channels : scales_,
                            .rows = is_masked ? down.points : down.outputs_inside(corner.y),
                            .columns = is_masked ? across.points : across.outputs_inside(corner.x),
                            .taps = is_masked ? 1 : whole_taps_};
  if (across.points == 1) std::swap(patch.rows, patch.columns);
  return patch;
}

TiledConvolution::InputPixels TiledConvolution::inputs_at(const Pixel& corner) const {
  const int64_t top = g.height.source(corner.y, 0);
  const int64_t left = g.width.source(corner.x, 0);
  const auto address = [&](int64_t y, int64_t x) {
    return image_ + ((corner.n * g.height.in + y) * g.width.in + x) * channels_;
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
