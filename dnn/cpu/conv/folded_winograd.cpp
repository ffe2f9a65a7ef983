// A wide window becomes a small one, to which Winograd's method applies, once the pixels that neighbouring
// taps read have been folded into the channels of one pixel. At stride s those are blocks of s x s pixels.
// Along a line at stride 1 they overlap, and the folded window is dilated. A volume is a batch of planes,
// whose channels are those of all taps along its depth; the tiles read them where they lie.
#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/conv/winograd_tiles.h"
#include "dnn/cpu/loops/copy_rows.h"

namespace graven::dnn::cpu {
namespace {

// Shorter lines have methods of their own, and longer ones would copy their image too often.
constexpr int64_t kLeastLineTaps = 8, kMostLineTaps = 24, kFoldedLineTaps = 3;

// How many taps become one.
int64_t folded_together(const WindowAxis& axis) {
  return axis.stride > 1 ? axis.stride : ceil_div(axis.taps, kFoldedLineTaps);
}

bool reads_padding(const WindowAxis& axis, Range pixels) {
  return !axis.inside(axis.source(pixels.begin, 0)) ||
         !axis.inside(axis.source(pixels.end - 1, axis.taps - 1));
}

// An image or a filter. Each folded pixel is a window of it, as under im2col.
struct Folding {
  WindowAxis height, width;
  int64_t channels;

  int64_t pixel_size() const { return height.taps * width.taps * channels; }

  // Pixels are counted over all images.
  void fold(const float* images, Range pixels, float* folded) const {
    constexpr int64_t kCachedFloats = 2048;
    while (pixels.size() > 0) {
      const int64_t x = pixels.begin % width.out;
      const int64_t count = std::min({pixels.size(), width.out - x, ceil_div(kCachedFloats, pixel_size())});
      fold_in_line(images, pixels.begin / width.out, {x, x + count}, folded + pixels.begin * pixel_size());
      pixels.begin += count;
    }
  }

  void fold_in_line(const float* images, int64_t line, Range columns, float* folded) const {
    constexpr int64_t kSize = sizeof(float);
    const int64_t row = line % height.out;
    if (reads_padding(height, {row, row + 1}) || reads_padding(width, columns))
      std::fill_n(folded, columns.size() * pixel_size(), 0.0F);
    for (int64_t j = 0; j < width.taps; ++j) {
      // What this tap reads for the columns, as the taps of a single pixel.
      const WindowAxis read{.in = width.in,
                            .taps = columns.size(),
                            .dilation = width.stride,
                            .pad_begin = -width.source(columns.begin, j)};
      const Range inside = taps_inside(read, 0);
      for (int64_t i = 0; i < height.taps && inside.size() > 0; ++i) {
        const int64_t y = height.source(row, i);
        if (!height.inside(y)) continue;
        const int64_t pixel = (line / height.out * height.in + y) * width.in + read.source(0, inside.begin);
        float* to = folded + inside.begin * pixel_size() + (i * width.taps + j) * channels;
        copy_rows(reinterpret_cast<const std::byte*>(images + pixel * channels),
                  width.stride * channels * kSize, reinterpret_cast<std::byte*>(to), pixel_size() * kSize,
                  inside.size(), channels * kSize);
      }
    }
  }
};

WindowAxis filter_folding(const WindowAxis& axis) {
  const int64_t together = folded_together(axis);
  return {.in = axis.taps, .out = ceil_div(axis.taps, together), .taps = together, .stride = together};
}

int64_t folded_dilation(const WindowAxis& axis) {
  return folded_together(axis) * axis.dilation / axis.stride;
}

WindowAxis image_folding(const WindowAxis& axis) {
  WindowAxis folding = axis;
  folding.taps = folded_together(axis);
  folding.out += (filter_folding(axis).out - 1) * folded_dilation(axis);
  return folding;
}

Folding filter_folding(const WindowGeometry& g) {
  if (!is_planar(g)) {
    const int64_t stacked = stacked_axis(g).taps;
    const int64_t others = g.taps() / stacked;
    return {{.in = stacked, .taps = stacked}, {.in = others, .out = others}, g.in_channels};
  }
  return {filter_folding(g.height), filter_folding(g.width), g.in_channels};
}

Folding image_folding(const WindowGeometry& g) {
  return {image_folding(g.height), image_folding(g.width), g.in_channels};
}

bool folds_by_stride(const WindowGeometry& g) {
  return std::ranges::all_of(std::array{g.height, g.width}, [&](const WindowAxis& axis) {
    return axis.stride == g.width.stride && axis.dilation == 1 && axis.stride > 1 &&
           axis.taps > 2 * axis.stride;
  });
}

bool folds_along_line(const WindowGeometry& g) {
  const WindowAxis& line = g.height.taps == 1 ? g.width : g.height;
  return line.taps == g.taps() && g.height.stride == 1 && g.width.stride == 1 &&
         line.taps >= kLeastLineTaps && line.taps <= kMostLineTaps && line.dilation <= line.out / line.taps;
}

class FoldedConvolution final : public Kernel, Weights {
 public:
  static KernelPtr create(const Problem& problem) {
    const std::optional<Problem> folded = folded_problem(problem);
    const std::optional<int> points = folded ? cheapest_winograd_points(*folded) : std::nullopt;
    return points
               ? std::make_unique<FoldedConvolution>(problem, convolution_geometry(problem), *folded, *points)
               : nullptr;
  }

  FoldedConvolution(const Problem& problem, const WindowGeometry& g, const Problem& folded, int points)
      : filter_(filter_folding(g)),
        image_(image_folding(g)),
        filter_pixels_(folded.inputs[1].count() / filter_.pixel_size()),
        image_pixels_(is_planar(g) ? folded.inputs[0].count() / image_.pixel_size() : 0),
        inner_(make_winograd(folded, points, problem)) {
    folded_image_ = workspace_.add<float>(image_pixels_ * image_.pixel_size());
    inner_workspace_ = workspace_.add<std::byte>(inner_->workspace_bytes());
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return inner_->may_overwrite(input); }

  void prepare(Weights& weights, Stream& stream) override {
    outer_weights_ = &weights;
    inner_->prepare(*this, stream);
  }

  void run(const Call& call) override {
    float* folded = folded_image_.in(call);
    pool_of(call.stream).for_ranges(image_pixels_, image_.pixel_size(), [&](Range pixels, int) {
      image_.fold(call.in<float>(0), pixels, folded);
    });
    inner_->run_on({call.inputs, call.outputs, inner_workspace_.in(call), call.stream},
                   image_pixels_ > 0 ? folded : call.in<float>(0));
  }

 private:
  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    const auto fold_and_pack = [&](const void* source, void* packed) {
      std::vector<float> folded(filter_pixels_ * filter_.pixel_size());
      filter_.fold(static_cast<const float*>(source), {0, filter_pixels_}, folded.data());
      packer(folded.data(), packed);
    };
    return outer_weights_->pack(
        input, fmt::format("folded {} {} {}", filter_.height.taps, filter_.width.taps, layout), bytes,
        fold_and_pack);
  }

  Folding filter_, image_;
  int64_t filter_pixels_, image_pixels_;
  std::unique_ptr<TiledConvolution> inner_;
  Weights* outer_weights_ = nullptr;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> folded_image_;
  WorkspaceLayout::Part<std::byte> inner_workspace_;
};

std::optional<Problem> planes_of(const Problem& problem, const WindowGeometry& g) {
  const WindowAxis stack = stacked_axis(g);
  // A plane's channels are transformed as whole vectors.
  if (is_planar(g) || (stack.taps > 1 && g.in_channels % profile_of(problem).float_lanes != 0))
    return std::nullopt;
  const bool is_line = is_identity(g.height) && is_identity(g.width);
  const int64_t area = g.height.in * g.width.in;
  const WindowAxis down = is_line ? g.depth : g.height;
  const WindowAxis across = is_line ? WindowAxis{.in = area, .out = area} : g.width;
  Problem planes = problem;
  planes.param =
      schema::ConvolutionParam{.strides = {down.stride, across.stride},
                               .dilations = {down.dilation, across.dilation},
                               .pads_begin = {down.pad_begin, across.pad_begin},
                               .pads_end = {down.pad_end, across.pad_end},
                               .format = schema::Format::NHWC,
                               .activation = problem.param.as<schema::ConvolutionParam>().activation};
  planes.inputs[0].shape = {g.batch * stack.out, down.in, across.in, stack.taps * g.in_channels};
  planes.inputs[1].shape = {g.out_channels, down.taps, across.taps, stack.taps * g.in_channels};
  planes.outputs[0].shape = {g.batch * stack.out, down.out, across.out, g.out_channels};
  return planes;
}

}  // namespace

std::optional<Problem> folded_problem(const Problem& problem) {
  if (!ConvolutionKernel::supports(problem) || !problem.is_constant(1)) return std::nullopt;
  const WindowGeometry g = convolution_geometry(problem);
  if (g.groups > 1) return std::nullopt;
  if (problem.inputs[0].rank() > 4) return planes_of(problem, g);
  if (!folds_by_stride(g) && !folds_along_line(g)) return std::nullopt;
  // A signal has no height.
  const auto spatial = [&](int64_t height, int64_t width) {
    return problem.inputs[0].rank() == 4 ? Shape{height, width} : Shape{width};
  };
  const auto shape_of = [&](int64_t count, const Folding& folding) {
    Shape shape = spatial(folding.height.out, folding.width.out);
    shape.insert(shape.begin(), count);
    shape.push_back(folding.pixel_size());
    return shape;
  };
  Problem folded = problem;
  folded.param =
      schema::ConvolutionParam{.dilations = spatial(folded_dilation(g.height), folded_dilation(g.width)),
                               .format = schema::Format::NHWC,
                               .activation = problem.param.as<schema::ConvolutionParam>().activation};
  folded.inputs[0].shape = shape_of(g.batch, image_folding(g));
  folded.inputs[1].shape = shape_of(g.out_channels, filter_folding(g));
  return folded;
}

Algorithms folded_winograd_algorithms() {
  return convolution_rows("winograd_folded", FoldedConvolution::create);
}

}  // namespace graven::dnn::cpu
