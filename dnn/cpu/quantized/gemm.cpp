// Quantised convolutions and GEMMs. A task gathers the windows of a block of output pixels as the
// rows of a matrix, and multiplies them with one panel of weights after another.
#include "dnn/cpu/quantized/gemm.h"

#include <algorithm>
#include <cstring>

#include "dnn/cpu/conv/window_runs.h"
#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

// The sums of this many rows stay in the first-level cache.
constexpr int64_t kMostBlockRows = 96;
constexpr int64_t kLeastGatheredRows = 12, kGatheredBytes = 8 << 10;
constexpr int64_t kLeastTaskWork = 1 << 18;

// Groups too narrow for a vector are taken as one band, with zeros between them.
int64_t groups_per_band(const WindowGeometry& g, int64_t lanes) {
  int64_t count = std::clamp<int64_t>(lanes / g.group_outputs(), 1, g.groups);
  while (g.groups % count != 0) --count;
  return count;
}

// Where the channels of a result leave lanes empty, a row of the GEMM gives several neighbouring pixels, from
// one wider window. They fill a whole panel if that widens the window by less than half, and else a vector.
int64_t pixels_per_row(const WindowGeometry& g, const simd::IntegerGemmKernels& kernels) {
  if (g.width.taps <= g.width.stride || g.width.dilation > 1 || g.out_channels > kernels.lanes) return 1;
  const int64_t in_panel = std::min(kernels.panel_width, Requantizer::kMostRowColumns) / g.out_channels;
  const bool is_long = g.width.taps >= 2 * in_panel * g.width.stride;
  return std::min(is_long ? in_panel : kernels.lanes / g.out_channels, g.width.out);
}

// With a pixel for each row of the GEMM. The last row of a line may reach beyond its end.
WindowGeometry by_rows(WindowGeometry g, int64_t pixels_per_row) {
  g.out_channels *= pixels_per_row;
  g.width.out = ceil_div(g.width.out, pixels_per_row);
  g.width.taps += (pixels_per_row - 1) * g.width.stride;
  g.width.stride *= pixels_per_row;
  return g;
}

class QuantizedGemm final : public Kernel {
 public:
  QuantizedGemm(const Problem& problem, const simd::IntegerGemmKernels& kernels,
                const Requantizer& requantizer)
      : linear_(linear_geometry(problem)), requantizer_(requantizer), kernels_(kernels) {
    const int threads = threads_of(problem);
    cut_into_tasks(threads);
    const auto& strides = linear_.w_strides;
    const std::string layout =
        fmt::format("integer gemm {} {} {} {} {} {} {} {} {}", kernels.per_word, kernels.panel_width,
                    note_words_, g_.groups, linear_.flipped, strides.output, strides.channel, row_pixels_,
                    g_.width.taps - linear_.g.width.taps);
    const auto pack = [this](const int8_t* w, int64_t index, int32_t* packed) {
      int32_t* const panel = packed + index * panel_words_;
      pack_panel(w, index, panel);
      if (note_words_ > 0) kernels_.survey_panel(panel, words_, packed + notes_at(index));
    };
    filter_ = {problem, kWeightInput, layout, notes_at(all_panels_), all_panels_, pack, workspace_};
    const int64_t block_rows = ceil_div(rows_, row_blocks_) + simd::kTileRows;
    gathered_ = workspace_.add<std::byte>(gathered_rows_ * row_bytes_, threads);
    a_ = workspace_.add<int32_t>(block_rows * words_, threads);
    row_bounds_ =
        workspace_.add<simd::ChunkBounds>(ceil_div(block_rows, simd::kTileRows) * notes_.chunks, threads);
    sums_ = workspace_.add<int32_t>(block_rows * kernels.panel_width, threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return requantizer_.may_overwrite(input); }
  void prepare(Weights& weights, Stream& stream) override { filter_.prepare(weights, stream); }

  void run(const Call& call) override {
    const auto* packed = filter_.get<int32_t>(call);
    pool_of(call.stream).for_each(task_count(), [&](int64_t task, int thread) {
      run_task(call, packed, task, thread);
    });
  }

 private:
  int64_t task_count() const { return products_ * row_blocks_ * bands_ * column_blocks_; }

  void cut_into_tasks(int threads) {
    const int64_t fitting = cache_sizes().level2 / 2 / (words_ * int64_t{sizeof(int32_t)});
    row_blocks_ = ceil_div(rows_, std::clamp<int64_t>(fitting, simd::kTileRows, kMostBlockRows));
    const int64_t work = products_ * std::max<int64_t>(rows_, 16) * g_.out_channels * row_bytes_;
    const int64_t wanted = threads == 1 ? 1 : std::min(int64_t{4} * threads, work / kLeastTaskWork);
    while (task_count() < wanted) {
      const bool can_cut_rows = rows_ / row_blocks_ >= 4 * int64_t{simd::kTileRows};
      if (!can_cut_rows && column_blocks_ == passes_) break;
      const bool has_more_rows = rows_ / row_blocks_ > band_outputs_ / column_blocks_;
      ++(column_blocks_ == passes_ || (can_cut_rows && has_more_rows) ? row_blocks_ : column_blocks_);
    }
  }

  // The notes follow all the panels.
  int64_t notes_at(int64_t panel) const { return all_panels_ * panel_words_ + panel * note_words_; }

  // The sum of each column follows its words.
  void pack_panel(const int8_t* w, int64_t index, int32_t* panel) const {
    const int64_t width = kernels_.panel_width;
    const int64_t first = index % panels_ * width;
    const int64_t columns = std::min(width, band_outputs_ - first);
    const int64_t channel = index / panels_ % bands_ * band_outputs_ + first;
    w += index / panels_ / bands_ * linear_.w_strides.filter + channel * linear_.w_strides.output;
    std::fill_n(panel, panel_words_, 0);
    if (linear_.w_strides.output == 1 && g_.taps() == 1 && g_.groups == 1) {
      kernels_.pack({w, band_inputs_, linear_.w_strides.channel, columns}, panel, panel + words_ * width);
    } else {
      pack_by_columns(w, first, columns, panel);
    }
  }

  // `w` starts at column `first` of its band.
  void pack_by_columns(const int8_t* w, int64_t first, int64_t columns, int32_t* panel) const {
    const int64_t width = kernels_.panel_width;
    const int64_t bits = 32 / kernels_.per_word;
    const int word_shift = std::countr_zero(static_cast<uint64_t>(kernels_.per_word));
    const WindowGeometry& g = linear_.g;
    const int64_t inputs = g.group_inputs();
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t pixel = column / g.out_channels, output = column % g.out_channels;
      const int64_t first_input = (first + output) / g.group_outputs() * inputs;
      uint32_t sum = 0;
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        const int8_t* value = w + linear_.weight_at(0, output, tap);
        const int64_t row_tap =
            tap / g.width.taps * g_.width.taps + pixel * g.width.stride + tap % g.width.taps;
        const int64_t begin = row_tap * band_inputs_ + first_input;
        for (int64_t k = begin; k < begin + inputs; ++k, value += linear_.w_strides.channel) {
          const auto extended = static_cast<uint32_t>(int32_t{*value});
          const uint32_t field = (extended & ((1U << bits) - 1)) << (k & (kernels_.per_word - 1)) * bits;
          panel[(k >> word_shift) * width + column] |= static_cast<int32_t>(field);
          sum += extended;
        }
      }
      panel[words_ * width + column] = static_cast<int32_t>(sum);
    }
  }

  // `x` is the band's first channel.
  void gather_windows(const std::byte* x, Range rows, std::byte* gathered) const {
    for_each_span(g_, rows, [&](const PixelSpan& span, int64_t place) {
      std::byte* const to = gathered + place * row_bytes_;
      if (span.taps() < g_.taps()) std::memset(to, requantizer_.steps.x.zero_point, span.count * row_bytes_);
      const int64_t run = bands_ == 1 && g_.width.dilation == 1 ? span.columns.size() : 1;
      span.for_each_run(g_, run, [&](int64_t tap, int64_t source) {
        copy_rows(x + source * g_.in_channels, g_.width.stride * g_.in_channels, to + tap * band_inputs_,
                  row_bytes_, span.count, run * band_inputs_);
      });
    });
  }

  void load_rows(const std::byte* x, Range rows, std::byte* gathered, int32_t* a) const {
    const auto load = [&](const std::byte* bytes, int64_t count, int32_t* words) {
      kernels_.load(reinterpret_cast<const uint8_t*>(bytes), count * row_bytes_, requantizer_.x_flip(),
                    words);
    };
    if (is_identity(g_.depth) && is_identity(g_.height) && is_identity(g_.width) && bands_ == 1 &&
        row_bytes_ == g_.in_channels)
      return load(x + rows.begin * row_bytes_, rows.size(), a);
    for (int64_t row = rows.begin; row < rows.end; row += gathered_rows_) {
      const Range some{row, std::min(row + gathered_rows_, rows.end)};
      gather_windows(x, some, gathered);
      load(gathered, some.size(), a + (row - rows.begin) * words_);
    }
  }

  // `row` counts over the batch.
  void finish_rows(const Call& call, simd::SumBlock block, const int32_t* weight_sums, int64_t row,
                   int64_t channel) const {
    if (row_pixels_ == 1) return requantizer_.finish_products(call, block, weight_sums, row, channel);
    const int64_t line_pixels = linear_.g.width.out;
    for (const int64_t end = row + block.rows; row < end; row += block.rows) {
      const int64_t x = row % g_.width.out * row_pixels_;
      // The whole rows of this line, or else its last one.
      block.rows = std::clamp<int64_t>((line_pixels - x) / row_pixels_, 1, end - row);
      block.columns = std::min(line_pixels - x, row_pixels_) * linear_.g.out_channels;
      requantizer_.finish_products(call, block, weight_sums, row / g_.width.out * line_pixels + x, channel);
      block.sums += block.rows * block.sum_stride;
    }
  }

  void run_task(const Call& call, const int32_t* packed, int64_t task, int thread) const {
    const Range passes = part_of(passes_, column_blocks_, task % column_blocks_);
    const int64_t band = task / column_blocks_ % bands_;
    const int64_t block = task / column_blocks_ / bands_;
    const Range rows =
        part_of(rows_, row_blocks_, block % row_blocks_, row_blocks_ == 1 ? 1 : simd::kTileRows);
    const int64_t matrix = block / row_blocks_;
    if (rows.size() == 0) return;
    const std::byte* x = call.in<std::byte>(0) + linear_.x_sample(matrix) * g_.in_pixels() * g_.in_channels;
    load_rows(x + band * band_inputs_, rows, gathered_.in(call, thread), a_.in(call, thread));
    simd::ChunkBounds* const bounds = row_bounds_.in(call, thread);
    const bool needs_survey = kernels_.survey_rows != nullptr && rows_ > 1;
    const uint8_t centre =
        needs_survey ? kernels_.survey_rows(a_.in(call, thread), rows.size(), words_, bounds) : 0;

    const int64_t width = kernels_.panel_width;
    const int64_t first_panel = (linear_.filter_of(matrix) * bands_ + band) * panels_;
    int32_t* const sums = sums_.in(call, thread);
    const auto panel = [&](int64_t index) { return packed + (first_panel + index) * panel_words_; };
    const auto columns = [&](int64_t index) { return std::min(width, band_outputs_ - index * width); };
    const auto finish = [&](int64_t index, int32_t* its_sums) {
      finish_rows(call, {its_sums, width, rows.size(), columns(index)}, panel(index) + words_ * width,
                  matrix * rows_ + rows.begin, band * band_outputs_ + index * width);
    };
    for (int64_t index = passes.begin; index < passes.end; ++index) {
      const int64_t other = index + passes_ < panels_ ? index + passes_ : index;
      if (rows_ == 1) {
        kernels_.multiply_row({a_.in(call, thread), words_, {panel(index), panel(other)}, sums});
      } else {
        kernels_.multiply({a_.in(call, thread), rows.size(), words_, panel(index),
                           panel(index + 1 < panels_ ? index + 1 : 0), columns(index), sums,
                           packed + notes_at(first_panel + index), bounds, centre});
      }
      finish(index, sums);
      if (other != index) finish(other, sums + width);
    }
  }

  const LinearGeometry linear_;
  const Requantizer requantizer_;
  const simd::IntegerGemmKernels& kernels_;
  const int64_t row_pixels_ = pixels_per_row(linear_.g, kernels_);
  const WindowGeometry g_ = by_rows(linear_.g, row_pixels_);
  // With one filter, the whole batch is one GEMM.
  const int64_t products_ = linear_.filters == 1 ? 1 : g_.batch;
  const int64_t rows_ = g_.batch / products_ * g_.out_pixels();
  const int64_t bands_ = g_.groups / groups_per_band(linear_.g, kernels_.lanes);
  const int64_t band_inputs_ = g_.in_channels / bands_, band_outputs_ = g_.out_channels / bands_;
  const int64_t words_ = ceil_div(g_.taps() * band_inputs_, kernels_.per_word);
  const int64_t row_bytes_ = words_ * kernels_.per_word;
  const int64_t panels_ = ceil_div(band_outputs_, kernels_.panel_width);
  // Over K. A single row takes each panel of the first half together with one of the second.
  const int64_t passes_ = rows_ == 1 ? ceil_div(panels_, 2) : panels_;
  const simd::PanelNotes notes_{words_, kernels_.panel_width};
  const int64_t note_words_ = kernels_.survey_panel != nullptr ? notes_.end : 0;
  const int64_t panel_words_ = (words_ + 1) * kernels_.panel_width;
  const int64_t all_panels_ = linear_.filters * bands_ * panels_;
  const int64_t gathered_rows_ = std::max(kGatheredBytes / row_bytes_, kLeastGatheredRows);
  int64_t row_blocks_ = 1, column_blocks_ = 1;
  WorkspaceLayout workspace_;
  PackedOperand filter_;
  WorkspaceLayout::Part<std::byte> gathered_;
  WorkspaceLayout::Part<int32_t> a_, sums_;
  WorkspaceLayout::Part<simd::ChunkBounds> row_bounds_;
};

template <simd::IntegerMethod kMethod>
KernelPtr create(const Problem& problem) {
  return create_quantized_gemm(problem, kMethod, Requantizer(problem));
}

}  // namespace

KernelPtr create_quantized_gemm(const Problem& problem, simd::IntegerMethod method,
                                const Requantizer& requantizer) {
  const simd::IntegerGemmKernels* kernels = simd::integer_gemm_kernels(method);
  if (kernels == nullptr || problem.inputs[0].count() == 0 || !linear_geometry(problem).g.channels_last)
    return nullptr;
  return std::make_unique<QuantizedGemm>(problem, *kernels, requantizer);
}

Algorithms quantized_gemm_algorithms() {
  using enum simd::IntegerMethod;
  return for_operators({"QuantizedBatchConvBias", "QuantizedConvBias", "QuantizedMatMul"},
                       {{.name = "vnni", .create = create<Vnni>},
                        {.name = "gemm", .create = create<Widened>},
                        {.name = "gemm_short", .create = create<ShortSums>}});
}

}  // namespace graven::dnn::cpu
