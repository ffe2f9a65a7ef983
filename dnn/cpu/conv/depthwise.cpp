#include "dnn/cpu/conv/depthwise.h"

#include <bit>

#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {

using simd::kDepthwisePixels;

namespace {

// An image of few pixels is shared among the threads by channels, in multiples of this many.
constexpr int64_t kFewPixels = 100, kChannelsPerShare = 64;

}  // namespace

bool DepthwiseConvolution::supports(const Problem& problem) {
  if (!ConvolutionKernel::supports(problem)) return false;
  const WindowGeometry g = convolution_geometry(problem);
  return g.groups > 1 && g.group_inputs() == g.group_outputs() &&
         std::has_single_bit(static_cast<uint64_t>(g.group_inputs())) && problem.inputs[0].rank() <= 4;
}

DepthwiseConvolution::DepthwiseConvolution(const Problem& problem)
    : ConvolutionKernel(problem),
      exceeds_cache_(problem.inputs[0].bytes() > 2 * cache_sizes().level2),
      lanes_(simd::gemm_kernels().lanes) {
  if (g.width.dilation == 1 || g.width.stride == 1)
    function_ = simd::depthwise_function(g.width.taps, g.width.stride, g.group_inputs());
  if (function_ != nullptr) {
    piece_pixels_ = (kDepthwisePixels - 1) * g.width.stride + g.width.taps;
    pixel_step_ = out_step_ = g.width.dilation;
  } else {
    function_ = simd::depthwise_function(1, 1, g.group_inputs());
    pieces_ = g.width.taps;
    piece_pixels_ = kDepthwisePixels;
    pixel_step_ = g.width.stride;
  }
  const int64_t members = g.group_inputs();
  const int64_t row_taps = g.width.taps / pieces_;
  const auto pack = [=, this](const float* w, int64_t vector, float* packed) {
    packed += vector * g.taps() * members * lanes_;
    for (int64_t row = 0; row < g.taps(); row += row_taps) {
      for (int64_t member = 0; member < members; ++member) {
        for (int64_t tap = row; tap < row + row_taps; ++tap) {
          for (int64_t c = vector * lanes_; c < (vector + 1) * lanes_; ++c)
            *packed++ = c < g.in_channels ? w[(c * g.taps() + tap) * members + member] : 0;
        }
      }
    }
  };
  const int64_t vectors = ceil_div(g.in_channels, lanes_);
  const std::string layout = fmt::format("depthwise {} {}", lanes_, members > 1 ? row_taps : 1);
  filter = {problem, 1, layout, vectors * lanes_ * g.taps() * members, vectors, pack, workspace};
  inputs_ = workspace.add<const float*>(kMostLines * g.height.taps, threads);
  piece_table_ = workspace.add<simd::DepthwiseTile::Piece>(pieces_, threads);
}

void DepthwiseConvolution::run(const Call& call) {
  const float* w = filter.get(call);
  if (threads > 1 && g.batch * g.in_pixels() <= kFewPixels && g.in_channels >= threads * kChannelsPerShare)
    return run_by_channels(call, w);
  const int64_t line_floats = g.width.out * g.out_channels;
  const int64_t lines = g.batch * g.height.out;
  const int64_t bands =
      std::min(lines, round_up(ceil_div(lines, exceeds_cache_ ? kMostLines / 2 : kMostLines), threads));
  const int64_t band_cost = lines / bands * line_floats * g.taps() * g.group_inputs() / lanes_;
  pool_of(call.stream).for_ranges(bands, band_cost, [&](Range range, int thread) {
    const FlushDenormals flush;
    const Range own{part_of(lines, bands, range.begin).begin, part_of(lines, bands, range.end - 1).end};
    for_each_band(own, ceil_div(lines, bands), [&](Range band) {
      compute_lines(call, thread, w, band, image_of(call, band.begin),
                    call.out<float>() + band.begin * line_floats);
    });
  });
}

// The convolution before is split by channels too, so each thread finds its input in its own cache.
void DepthwiseConvolution::run_by_channels(const Call& call, const float* w) const {
  pool_of(call.stream).for_each(threads, [&](int64_t share, int thread) {
    const Range own = part_of(g.in_channels, threads, share, std::max(kChannelsPerShare, g.group_inputs()));
    const FlushDenormals flush;
    for_each_band({0, g.batch * g.height.out}, kMostLines, [&](Range band) {
      compute(call, thread, w, band, own, image_of(call, band.begin),
              call.out<float>() + band.begin * g.width.out * g.out_channels);
    });
  });
}

DepthwiseConvolution::Lines DepthwiseConvolution::image_of(const Call& call, int64_t line) const {
  return {call.in<float>(0) + line / g.height.out * g.in_pixels() * g.in_channels, g.height.in};
}

void DepthwiseConvolution::compute(const Call& call, int thread, const float* w, Range lines, Range own,
                                   Lines input, float* out) const {
  const int64_t channels = g.in_channels;
  const int64_t top = lines.begin % g.height.out;
  simd::DepthwiseTile::Line line_table[kMostLines];
  const float** inputs = inputs_.in(call, thread);
  for (int64_t y = top; y < top + lines.size(); ++y) {
    const Range taps = taps_inside(g.height, y);
    line_table[y - top] = {inputs, taps.begin, taps.size()};
    for (int64_t tap = taps.begin; tap < taps.end; ++tap)
      *inputs++ = input.first + g.height.source(y, tap) % input.count * g.width.in * channels + own.begin;
  }
  const float* addend = epilogue.addend(call);
  const float* bias = epilogue.bias(call);
  out += own.begin;
  simd::DepthwiseTile tile{.lines = line_table,
                           .line_count = lines.size(),
                           .pieces = piece_table_.in(call, thread),
                           .piece_count = pieces_,
                           .pixel_stride = pixel_step_ * channels,
                           .weights = w + own.begin * g.taps() * g.group_inputs(),
                           .weight_stride = g.taps() * g.group_inputs(),
                           .channels = own.size(),
                           .group_channels = g.group_inputs(),
                           .bias = bias != nullptr ? bias + own.begin : nullptr,
                           .out_line_stride = g.width.out * channels,
                           .out_pixel_stride = out_step_ * channels,
                           .low = epilogue.activation().low,
                           .high = epilogue.activation().high};
  for (int64_t left = 0, right = 0; left < g.width.out; left = right) {
    right = std::min(left + kDepthwisePixels * out_step_, g.width.out);
    if (exceeds_cache_ && input.count == g.height.in) fetch_ahead(input, {top, top + lines.size()}, right);
    for (int64_t x = left; x < std::min(left + out_step_, right); ++x) {
      describe_pieces(x, piece_table_.in(call, thread));
      tile.pixels = ceil_div(right - x, out_step_);
      tile.addend =
          addend != nullptr ? addend + (lines.begin * g.width.out + x) * channels + own.begin : nullptr;
      tile.out = out + x * channels;
      function_(tile);
    }
    const int64_t together = own.size() == channels ? right - left : 1;  // Pixels that lie in one run.
    for (int64_t y = 0; y < lines.size(); ++y) {
      for (int64_t x = left; x < right; x += together)
        epilogue.activation().finish(out + y * tile.out_line_stride + x * channels, together * own.size());
    }
  }
}

void DepthwiseConvolution::describe_pieces(int64_t x, simd::DepthwiseTile::Piece* pieces) const {
  for (int64_t piece = 0; piece < pieces_; ++piece) {
    const WindowAxis pixels{
        .taps = piece_pixels_, .dilation = pixel_step_, .pad_begin = -g.width.source(x, piece)};
    pieces[piece] = {pixels.source(0, 0) * g.in_channels,
                     (1U << pixels.taps_below(0, g.width.in)) - (1U << pixels.taps_below(0, 0))};
  }
}

// The processor does not foresee the pixels of the next tile, since a tile reads them across, not along.
void DepthwiseConvolution::fetch_ahead(Lines input, Range lines, int64_t x) const {
  const int64_t begin = std::max<int64_t>(g.width.source(x, g.width.taps - 1), 0);
  const int64_t end = std::min(begin + kDepthwisePixels * out_step_ * g.width.stride, g.width.in);
  // The lines that the band above did not read.
  const auto last_read_by = [&](int64_t y) { return g.height.source(y, g.height.taps - 1); };
  for (int64_t y = std::max<int64_t>(last_read_by(lines.begin - 1) + 1, 0);
       y < std::min(last_read_by(lines.end - 1) + 1, g.height.in); ++y) {
    for (int64_t i = begin * g.in_channels; i < end * g.in_channels; i += 16)
      __builtin_prefetch(input.first + y * g.width.in * g.in_channels + i, 0, 2);
  }
}

Algorithms depthwise_algorithms() {
  return convolution_rows("depthwise", create_if_supported<DepthwiseConvolution>);
}

}  // namespace graven::dnn::cpu
