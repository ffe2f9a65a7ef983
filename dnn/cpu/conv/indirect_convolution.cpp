#include "dnn/cpu/conv/indirect_convolution.h"
#include "dnn/cpu/gemm/algorithm_rows.h"

namespace graven::dnn::cpu {
namespace {

// With fewer channels than this, a run of one tap is too short to pay for its address.
constexpr int64_t kFewChannels = 32;

int64_t run_taps_of(const WindowGeometry& g) {
  return count_bands(g) == 1 && g.width.dilation == 1 && g.in_channels < kFewChannels ? g.width.taps : 1;
}

}  // namespace

GemmShape band_gemm(const WindowGeometry& g, bool by_lines) {
  const int64_t bands = count_bands(g);
  return {.m = by_lines ? g.width.out : g.batch * g.out_pixels(),
          .n = g.out_channels / bands,
          .k = g.taps() * g.in_channels / bands,
          .segments = g.taps() / run_taps_of(g)};
}

template <class T>
IndirectConvolution<T>::IndirectConvolution(const Problem& problem, MicroKernelKind kind, bool by_lines)
    : DenseConvolution(problem),
      is_pointwise_(is_pointwise(g)),
      run_taps_(run_taps_of(g)),
      segments_(g.taps() / run_taps_),
      gemm_(band_gemm(g, by_lines), by_lines ? 1 : static_cast<int>(ceil_div(threads, bands)), kind) {
  pack_filter_for(problem, gemm_);
  scratch_ = workspace.add<T>(gemm_.scratch_size(), threads);
  if (bands < g.groups) direct_.emplace(problem, workspace);
  if (is_pointwise_) return;
  zeros_.resize(run_taps_ * g.in_channels);
  const int64_t runs = gemm_.max_task_rows() * segments_;
  table_ = workspace.add<const T*>(runs, threads);
  patches_ = workspace.add<T>(run_taps_ > 1 ? runs * std::ssize(zeros_) : 0, threads);
}

template <class T>
void IndirectConvolution<T>::run(const Call& call) {
  run_tasks(call, nullptr);
  if (!direct_) return;
  // Times the zeros between the groups, an infinity or a NaN makes a NaN of every other group in its band.
  direct_->compute_where(call, [&](int64_t pixel) {
    const T* y = call.out<T>() + pixel * g.out_channels;
    for (int64_t c = 0; c < g.out_channels; c += band_outputs) {
      if (std::isnan(y[c]) || std::isnan(y[c + band_outputs - 1])) return true;
    }
    return false;
  });
}

template <class T>
void IndirectConvolution<T>::run_tasks(const Call& call, const PixelSource* source) {
  const Start start{0, call.in<T>(0), filter.get<T>(call), call.out<T>(), source};
  last_rows_.forget_all();
  pool_of(call.stream).for_each(gemm_.task_count() * bands, [&](int64_t index, int thread) {
    run_task(call, thread, index, start);
  });
}

template <class T>
void IndirectConvolution<T>::compute_line(const Call& call, int thread, int64_t line, const T* input_line,
                                          T* out, const T* w) {
  const int64_t pixel = line * g.width.out;
  const T* x =
      input_line != nullptr ? input_line : call.in<T>(0) + (is_pointwise_ ? pixel * g.in_channels : 0);
  last_rows_.forget(thread);
  for (int64_t index = 0; index < gemm_.task_count() * bands; ++index)
    run_task(call, thread, index, {pixel, x, w != nullptr ? w : filter.get<T>(call), out});
}

// Bands are innermost, so that they share a table and the pixels that it points to.
template <class T>
void IndirectConvolution<T>::run_task(const Call& call, int thread, int64_t index, const Start& start) {
  const int64_t task = index / bands;
  const int64_t band = index % bands;
  const int64_t first_output = band * band_outputs;
  const Range rows = gemm_.rows_of(task);
  const bool repeats_rows = last_rows_.repeats(thread, rows.begin);
  const T* bias = epilogue.bias<T>(call);
  const T* addend = epilogue.addend<T>(call);
  simd::BasicGemmBlock<T> block{
      .segments = segments_,
      .k = run_taps_ * band_inputs,
      .b = start.w + band * gemm_.packed_size(),
      .out = start.out + first_output,
      .out_stride = g.out_channels,
      .bias = bias != nullptr ? bias + first_output : nullptr,
      .addend = addend != nullptr ? addend + start.pixel * g.out_channels + first_output : nullptr,
      .activation = epilogue.activation<T>(),
      .scratch = scratch_.in(call, thread),
      .repeats_a = repeats_rows && bands == 1};
  if (is_pointwise_) {
    const T* pixels = start.source != nullptr ? (*start.source)(rows, thread, repeats_rows)
                                              : start.x + rows.begin * g.in_channels;
    block.a = pixels + band * band_inputs;
    block.a_stride = g.in_channels;
  } else {
    if (!repeats_rows) {
      fill_table(start.x, {start.pixel + rows.begin, start.pixel + rows.end}, table_.in(call, thread),
                 patches_.in(call, thread));
    }
    block.a_runs = table_.in(call, thread);
    block.zeros = zeros_.data();
    block.a_stride = rows.size();
    block.a_offset = band * band_inputs;
  }
  gemm_.run(task, block);
}

template <class T>
void IndirectConvolution<T>::fill_table(const T* x, Range rows, const T** table, T* patches) const {
  // One stretch of an output row at a time.
  for (int64_t row = rows.begin; row < rows.end;) {
    const Pixel pixel = g.out_pixel(row);
    const int64_t count = std::min(rows.end - row, g.width.out - pixel.x);
    const T** runs = table + (row - rows.begin);
    for (int64_t a = 0; a < g.depth.taps; ++a) {
      for (int64_t b = 0; b < g.height.taps; ++b) {
        const int64_t z = g.depth.source(pixel.z, a);
        const int64_t y = g.height.source(pixel.y, b);
        const int64_t line = ((pixel.n * g.depth.in + z) * g.height.in + y) * g.width.in * g.in_channels;
        for (int64_t c = 0; c < g.width.taps; c += run_taps_, runs += rows.size()) {
          if (g.depth.inside(z) && g.height.inside(y)) {
            fill_stretch(x + line, g.width.source(pixel.x, c), count, runs, patches);
          } else {
            std::fill_n(runs, count, zeros_.data());
          }
        }
      }
    }
    row += count;
  }
}

// A run that crosses the border is copied, with its zeros, to `patches`.
template <class T>
void IndirectConvolution<T>::fill_stretch(const T* line, int64_t left, int64_t count, const T** runs,
                                          T*& patches) const {
  const int64_t channels = g.in_channels;
  const int64_t last_inside = g.width.in - run_taps_;
  const int64_t stride = g.width.stride;
  for (int64_t i = 0; i < count; ++i, left += stride) {
    if (left >= 0 && left <= last_inside) [[likely]] {
      runs[i] = line + left * channels;
      continue;
    }
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + run_taps_, g.width.in);
    runs[i] = begin < end ? patches : zeros_.data();
    if (begin >= end) continue;
    std::ranges::copy(zeros_, patches);
    std::copy(line + begin * channels, line + end * channels, patches + (begin - left) * channels);
    patches += zeros_.size();
  }
}

template class IndirectConvolution<float>;

Algorithms convolution_algorithms() {
  return for_operators({"ConvBias", "Convolution"}, micro_kernel_rows<IndirectConvolution>());
}

}  // namespace graven::dnn::cpu
