// A line of results is a GEMM: the weights of each channel times shifted lines of the source, as PlanarBlocks
// copies them. A transposed convolution is an ordinary one that gives a stride's worth of pixels, its phases,
// at each position.
#include "dnn/cpu/conv/planar.h"

#include "dnn/cpu/conv/convolution_kernel.h"
#include "dnn/cpu/conv/planar_blocks.h"
#include "dnn/cpu/gemm/unpacked_simd.h"
#include "dnn/cpu/processor.h"
#include "dnn/patterns.h"

namespace graven::dnn::cpu {
namespace {

// Of what one position reads, with the gaps between its taps.
constexpr double kMostWindowElements = 1 << 16;
constexpr int64_t kMostJoinedColumns = 512, kMostJoinedResults = 4096;

// One spatial axis, in either direction.
struct Axis {
  Axis(const WindowAxis& axis, bool transposes) : window(axis), filter_taps(axis.taps), extent(axis.out) {
    if (!transposes) return;
    const int64_t first_position = axis.pad_begin / axis.stride;
    const int64_t taps = ceil_div(axis.taps, axis.stride);
    window = {.in = axis.out,
              .out = (axis.pad_begin + axis.in - 1) / axis.stride - first_position + 1,
              .taps = taps,
              .dilation = axis.dilation,
              .pad_begin = (taps - 1) * axis.dilation - first_position};
    extent = axis.in;
    phases = axis.stride;
    cropped = axis.pad_begin % axis.stride;
    is_flipped = true;
  }

  int64_t pixel_of(int64_t position, int64_t phase) const { return position * phases + phase - cropped; }
  bool holds(int64_t pixel) const { return pixel >= 0 && pixel < extent; }
  // A phase takes the filter's taps phase, phase + phases, and so on.
  int64_t taps_of(int64_t phase) const { return ceil_div(filter_taps - phase + phases, phases) - 1; }
  int64_t window_tap(int64_t index) const { return is_flipped ? window.taps - 1 - index : index; }

  WindowAxis window;
  int64_t filter_taps, extent;
  int64_t phases = 1, cropped = 0;
  bool is_flipped = false;
};

// Phases of one line that read the same taps of the window, and so are one GEMM. It has a row for each phase
// and channel, and a term for each tap and channel of the source.
struct Pass {
  int64_t z_phase, y_phase;
  Range x_phases;
  int64_t first_weight;
  Shape filter_taps;  // Of the first phase.
  Shape offsets;      // Of each term.
};

class PlanarConvolution final : public Kernel {
 public:
  PlanarConvolution(const Problem& problem, PlanarImages planar)
      : g_(convolution_geometry(problem)),
        transposes_(!is_forward_convolution(problem)),
        blocks_(window(!planar.source), threads_of(problem)),
        result_strides_(WindowGeometry{.channels_last = !planar.result}.strides(
            results_ * g_.groups, z_.extent * y_.extent * x_.extent)) {
    if (!transposes_) epilogue_.emplace(problem, problem.param.as<schema::ConvolutionParam>().activation);
    list_passes();
    const auto pack = [this](const float* w, int64_t group, float* packed) {
      pack_group(w + group * group_weights_, packed + group * group_weights_);
    };
    const std::string layout =
        fmt::format("planar {} {} {} {} {}", transposes_, g_.groups, z_.phases, y_.phases, x_.phases);
    filter_ = {problem,   transposes_ ? 0U : 1U, layout, g_.groups * group_weights_, g_.groups, pack,
               workspace_};
    copy_ = workspace_.add<float>(blocks_.copy_size(), threads_of(problem));
    if (!writes_in_place_)
      results_of_pass_ = workspace_.add<float>(
          x_.phases * results_ * gemm_columns(joined_lines_, blocks_.most_columns()), threads_of(problem));
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { filter_.prepare(weights, stream); }

  void run(const Call& call) override {
    const float* w = filter_.get(call);
    pool_of(call.stream).for_each(blocks_.count(), [&](int64_t index, int thread) {
      const FlushDenormals flush;
      PlanarBlocks::Block block = blocks_[index];
      const float* source = blocks_.copy(call.in<float>(transposes_ ? 1 : 0), block, copy_.in(call, thread));
      for (const int64_t end = block.lines.end; block.lines.begin < end; block.lines.begin += joined_lines_) {
        block.lines.end = std::min(block.lines.begin + joined_lines_, end);
        for (const Pass& pass : passes_)
          run_pass(call, thread, block, pass, source, w + block.group * group_weights_);
        source += joined_lines_ * blocks_.line_step();
      }
    });
  }

 private:
  WindowGeometry window(bool channels_last) const {
    return {g_.batch, sources_ * g_.groups, 0, g_.groups, z_.window, y_.window, x_.window, channels_last};
  }

  // Short lines that follow one another in the source are taken as one, which wastes the results between
  // them.
  int64_t count_joined_lines() const {
    const int64_t step = blocks_.line_step();
    const bool has_little_waste = 4 * step <= 5 * blocks_.most_columns();
    const int64_t fitting = std::min(kMostJoinedColumns, kMostJoinedResults / (x_.phases * results_)) / step;
    return has_little_waste ? std::clamp<int64_t>(fitting, 1, blocks_.most_lines()) : 1;
  }

  int64_t gemm_columns(int64_t lines, int64_t columns) const {
    return (lines - 1) * blocks_.line_step() + columns;
  }

  void list_passes() {
    // The phases before this one have one tap more than the others.
    const int64_t split = x_.filter_taps % x_.phases;
    int64_t weights = 0;
    for (int64_t z = 0; z < z_.phases; ++z) {
      for (int64_t y = 0; y < y_.phases; ++y) {
        for (const Range x : {Range{0, split}, Range{split, x_.phases}}) {
          if (x.size() == 0) continue;
          Pass& pass = passes_.emplace_back(Pass{z, y, x, weights});
          list_terms(pass);
          weights += x.size() * results_ * std::ssize(pass.offsets);
        }
      }
    }
  }

  // The taps of a channel are neighbours, since they read the same cache lines.
  void list_terms(Pass& pass) const {
    for (int64_t a = 0; a < z_.taps_of(pass.z_phase); ++a) {
      for (int64_t b = 0; b < y_.taps_of(pass.y_phase); ++b) {
        const int64_t line = (pass.z_phase + a * z_.phases) * y_.filter_taps + pass.y_phase + b * y_.phases;
        for (int64_t c = 0; c < x_.taps_of(pass.x_phases.begin); ++c) {
          pass.filter_taps.push_back(line * x_.filter_taps + pass.x_phases.begin + c * x_.phases);
          pass.offsets.push_back(
              blocks_.offset_of({z_.window_tap(a), y_.window_tap(b), x_.window_tap(c)}, 0));
        }
      }
    }
    for (int64_t channel = 1; channel < sources_; ++channel) {
      for (size_t tap = 0; tap < pass.filter_taps.size(); ++tap)
        pass.offsets.push_back(pass.offsets[tap] + blocks_.offset_of({}, channel));
    }
  }

  void pack_group(const float* w, float* packed) const {
    const int64_t inputs = g_.group_inputs();
    for (const Pass& pass : passes_) {
      for (int64_t row = 0; row < pass.x_phases.size() * results_; ++row) {
        for (int64_t source = 0; source < sources_; ++source) {
          const int64_t output = transposes_ ? source : row % results_,
                        input = transposes_ ? row % results_ : source;
          const float* taps = w + (output * g_.taps() + row / results_) * inputs + input;
          for (int64_t tap : pass.filter_taps) *packed++ = taps[tap * inputs];
        }
      }
    }
  }

  void run_pass(const Call& call, int thread, const PlanarBlocks::Block& block, const Pass& pass,
                const float* source, const float* w) const {
    const int64_t z = z_.pixel_of(block.plane, pass.z_phase),
                  first_y = y_.pixel_of(block.lines.begin, pass.y_phase);
    if (!z_.holds(z) || (block.lines.size() == 1 && !y_.holds(first_y))) return;
    const int64_t first_channel = block.group * results_;
    const auto start_of = [&](int64_t y) {
      return block.sample * result_strides_.sample + first_channel * result_strides_.channel +
             (z * y_.extent + y) * x_.extent * result_strides_.pixel;
    };
    const float* bias = epilogue_ ? epilogue_->bias(call) : nullptr;
    const float* addend = epilogue_ ? epilogue_->addend(call) : nullptr;
    const int64_t columns = gemm_columns(block.lines.size(), block.columns.size());
    const simd::UnpackedBlock<float> gemm{
        .m = pass.x_phases.size() * results_,
        .n = columns,
        .k = std::ssize(pass.offsets),
        .a = w + pass.first_weight,
        .a_stride = std::ssize(pass.offsets),
        .b = source,
        .out = writes_in_place_ ? call.out<float>() + start_of(first_y) + block.columns.begin
                                : results_of_pass_.in(call, thread),
        .out_stride = writes_in_place_ ? result_strides_.channel : columns,
        .b_offsets = pass.offsets.data(),
        .row_starts = bias != nullptr ? bias + first_channel : nullptr};
    kernels_.combine_rows(gemm);

    for (int64_t row = 0; row < gemm.m; ++row) {
      const int64_t phase = pass.x_phases.begin + row / results_, channel = row % results_;
      float* values = gemm.out + row * gemm.out_stride;
      if (epilogue_ && addend == nullptr)
        kernels_.finish(values, columns, nullptr, nullptr, epilogue_->activation());
      for (int64_t line = block.lines.begin; line < block.lines.end; ++line, values += blocks_.line_step()) {
        const int64_t y = y_.pixel_of(line, pass.y_phase);
        if (epilogue_ && addend != nullptr) {
          kernels_.finish(values, block.columns.size(), nullptr, addend + start_of(y) + block.columns.begin,
                          epilogue_->activation());
        }
        if (!writes_in_place_ && y_.holds(y))
          scatter(values, block.columns, phase,
                  call.out<float>() + start_of(y) + channel * result_strides_.channel);
      }
    }
  }

  // Only the first position and the last can lie outside the line.
  void scatter(const float* values, Range positions, int64_t phase, float* line) const {
    const int64_t begin = positions.begin + (x_.holds(x_.pixel_of(positions.begin, phase)) ? 0 : 1);
    const int64_t end = positions.end - (x_.holds(x_.pixel_of(positions.end - 1, phase)) ? 0 : 1);
    const int64_t step = x_.phases * result_strides_.pixel;
    int64_t at = x_.pixel_of(begin, phase) * result_strides_.pixel;
    if (step == 1) {
      std::copy_n(values, positions.size(), line + at);
      return;
    }
    for (int64_t i = begin - positions.begin; i < end - positions.begin; ++i, at += step)
      line[at] = values[i];
  }

  const simd::UnpackedKernels<float>& kernels_ = simd::unpacked_kernels();
  const WindowGeometry g_;
  const bool transposes_;
  const Axis z_{g_.depth, transposes_}, y_{g_.height, transposes_}, x_{g_.width, transposes_};
  // The channels of a group.
  const int64_t sources_ = transposes_ ? g_.group_outputs() : g_.group_inputs();
  const int64_t results_ = transposes_ ? g_.group_inputs() : g_.group_outputs();
  const int64_t group_weights_ = sources_ * results_ * g_.taps();
  const PlanarBlocks blocks_;
  const ImageStrides result_strides_;
  const int64_t joined_lines_ = count_joined_lines();
  const bool writes_in_place_ = joined_lines_ == 1 && x_.phases == 1 && result_strides_.pixel == 1;
  std::optional<Epilogue> epilogue_;
  std::vector<Pass> passes_;
  WorkspaceLayout workspace_;
  PackedOperand filter_;
  WorkspaceLayout::Part<float> copy_, results_of_pass_;
};

KernelPtr create(const Problem& problem) {
  return supports_planar(problem) ? create_planar(problem, {}) : nullptr;
}

}  // namespace

bool supports_planar(const Problem& problem) {
  const bool transposes = problem.is<op::ConvolutionBackwardData>();
  if (transposes ? !is_plain_convolution(problem)
                 : !is_forward_convolution(problem) || !ConvolutionKernel::supports(problem))
    return false;
  const WindowGeometry g = convolution_geometry(problem);
  // An addend lies in NHWC, which only for one channel is planar.
  if (!transposes && g.out_channels > 1 && Epilogue(problem, {}).is_addend(problem.inputs.size() - 1))
    return false;
  auto elements = static_cast<double>(transposes ? g.group_outputs() : g.group_inputs());
  for (const WindowAxis& axis : {g.depth, g.height, g.width}) {
    const bool has_odd_phases = axis.stride > 1 && (axis.dilation > 1 || axis.stride > 2 * axis.taps);
    if (transposes && (has_odd_phases || axis.pad_begin < 0)) return false;
    const WindowAxis window = Axis(axis, transposes).window;
    elements *= static_cast<double>(std::max((window.taps - 1) * window.dilation + 1, window.stride));
  }
  return elements <= kMostWindowElements;
}

KernelPtr create_planar(const Problem& problem, PlanarImages planar) {
  return std::make_unique<PlanarConvolution>(problem, planar);
}

Algorithms planar_algorithms() {
  return for_operators({"ConvBias", "Convolution", "ConvolutionBackwardData"},
                       {{.name = "planar", .create = create}});
}

}  // namespace graven::dnn::cpu
