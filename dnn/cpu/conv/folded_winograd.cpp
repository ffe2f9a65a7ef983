// A convolution at stride s is one at stride 1 with a smaller window, once each block of s x s pixels has
// been folded into the channels of one pixel. Winograd's method then applies.
#include "dnn/cpu/conv/select.h"
#include "dnn/cpu/conv/winograd_tiles.h"
#include "dnn/cpu/loops/copy_rows.h"

namespace graven::dnn::cpu {
namespace {

// An image or a filter.
struct Folding {
  int64_t stride;
  int64_t height, width, channels;
  int64_t top, left;  // Of padding.
  int64_t folded_height, folded_width;

  int64_t pixel_size() const { return stride * stride * channels; }
  int64_t line_size() const { return folded_width * pixel_size(); }

  // Fills one line of folded pixels, counted over all images.
  void fold_line(const float* images, int64_t line, float* folded) const {
    folded += line * line_size();
    std::fill_n(folded, line_size(), 0.0F);
    constexpr int64_t kSize = sizeof(float);
    const int64_t run = stride * channels;
    // The folded pixels that reach into no padding.
    const int64_t inner = std::min(ceil_div(left, stride), folded_width);
    const Range whole{inner, std::clamp((width + left) / stride, inner, folded_width)};
    for (int64_t i = 0; i < stride; ++i) {
      const int64_t y = line % folded_height * stride + i - top;
      if (y < 0 || y >= height) continue;
      const float* row = images + (line / folded_height * height + y) * width * channels;
      const auto copy_clipped = [&](int64_t x) {
        const int64_t first = (x * stride - left) * channels;
        const int64_t begin = std::max<int64_t>(first, 0);
        const int64_t end = std::min(first + run, width * channels);
        if (begin < end)
          std::copy(row + begin, row + end, folded + x * pixel_size() + i * run + (begin - first));
      };
      for (int64_t x = 0; x < whole.begin; ++x) copy_clipped(x);
      for (int64_t x = whole.end; x < folded_width; ++x) copy_clipped(x);
      if (whole.size() == 0) continue;
      copy_rows(reinterpret_cast<const std::byte*>(row + (whole.begin * stride - left) * channels),
                run * kSize, reinterpret_cast<std::byte*>(folded + whole.begin * pixel_size() + i * run),
                pixel_size() * kSize, whole.size(), run * kSize);
    }
  }
};

Folding filter_folding(const WindowGeometry& g) {
  return {.stride = g.width.stride,
          .height = g.height.taps,
          .width = g.width.taps,
          .channels = g.in_channels,
          .folded_height = ceil_div(g.height.taps, g.width.stride),
          .folded_width = ceil_div(g.width.taps, g.width.stride)};
}

Folding image_folding(const WindowGeometry& g) {
  const Folding filter = filter_folding(g);
  return {.stride = g.width.stride,
          .height = g.height.in,
          .width = g.width.in,
          .channels = g.in_channels,
          .top = -g.height.source(0, 0),
          .left = -g.width.source(0, 0),
          .folded_height = g.height.out + filter.folded_height - 1,
          .folded_width = g.width.out + filter.folded_width - 1};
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
        filter_lines_(g.out_channels * filter_.folded_height),
        image_lines_(g.batch * image_.folded_height),
        inner_(make_winograd(folded, points, problem)) {
    folded_image_ = workspace_.add<float>(folded.inputs[0].count());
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
    pool_of(call.stream).for_ranges(image_lines_, image_.line_size(), [&](Range lines, int) {
      for (int64_t line = lines.begin; line < lines.end; ++line)
        image_.fold_line(call.in<float>(0), line, folded);
    });
    inner_->run_on({call.inputs, call.outputs, inner_workspace_.in(call), call.stream}, folded);
  }

 private:
  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    const auto fold_and_pack = [&](const void* source, void* packed) {
      std::vector<float> folded(filter_lines_ * filter_.line_size());
      for (int64_t line = 0; line < filter_lines_; ++line)
        filter_.fold_line(static_cast<const float*>(source), line, folded.data());
      packer(folded.data(), packed);
    };
    return outer_weights_->pack(input, fmt::format("folded {} {}", filter_.stride, layout), bytes,
                                fold_and_pack);
  }

  Folding filter_, image_;
  int64_t filter_lines_, image_lines_;
  std::unique_ptr<TiledConvolution> inner_;
  Weights* outer_weights_ = nullptr;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> folded_image_;
  WorkspaceLayout::Part<std::byte> inner_workspace_;
};

}  // namespace

std::optional<Problem> folded_problem(const Problem& problem) {
  if (!ConvolutionKernel::supports(problem) || problem.inputs[0].rank() != 4 || !problem.is_constant(1))
    return std::nullopt;
  const WindowGeometry g = convolution_geometry(problem);
  const auto fits = [&](const WindowAxis& axis) {
    return axis.stride == g.width.stride && axis.dilation == 1 && axis.stride > 1 &&
           axis.taps > 2 * axis.stride;
  };
  if (g.groups > 1 || !fits(g.height) || !fits(g.width)) return std::nullopt;
  const Folding filter = filter_folding(g);
  const Folding image = image_folding(g);
  Problem folded = problem;
  folded.param = schema::ConvolutionParam{
      .format = schema::Format::NHWC, .activation = problem.param.as<schema::ConvolutionParam>().activation};
  folded.inputs[0].shape = {g.batch, image.folded_height, image.folded_width, image.pixel_size()};
  folded.inputs[1].shape = {g.out_channels, filter.folded_height, filter.folded_width, filter.pixel_size()};
  return folded;
}

Algorithms folded_winograd_algorithms() {
  return convolution_rows("winograd_folded", FoldedConvolution::create);
}

}  // namespace graven::dnn::cpu
