#include "dnn/cpu/conv/dense_convolution.h"

#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {

int64_t count_bands(const WindowGeometry& g) {
  int64_t merged = std::max<int64_t>(1, simd::gemm_kernels().lanes / g.group_outputs());
  while (g.groups % merged != 0) --merged;
  return g.groups / merged;
}

DenseConvolution::DenseConvolution(const Problem& problem)
    : ConvolutionKernel(problem), bands(count_bands(g)) {}

template <class T>
void DenseConvolution::pack_tap(const T* w, const BasicGemm<T>& gemm, int64_t index, int64_t tap,
                                Range inputs, T* rows) const {
  const int64_t band = index / gemm.panel_count();
  const int64_t panel = index % gemm.panel_count();
  const int64_t width = gemm.panel_width();
  const int64_t outputs = std::min(width, band_outputs - panel * width);
  const int64_t output_stride = g.taps() * g.group_inputs();
  w += (band * band_outputs + panel * width) * output_stride + tap * g.group_inputs();
  if (outputs < width || bands < g.groups) std::fill_n(rows, inputs.size() * width, T{});
  if (bands == g.groups)
    return simd::transpose_function<T>()(w + inputs.begin, output_stride, rows, width, outputs,
                                         inputs.size());

  for (int64_t output = 0; output < outputs; ++output) {
    const int64_t first = output / g.group_outputs() * g.group_inputs();
    for (int64_t input = std::max(first, inputs.begin);
         input < std::min(first + g.group_inputs(), inputs.end); ++input) {
      rows[(input - inputs.begin) * width + output] = w[output * output_stride + input - first];
    }
  }
}

template void DenseConvolution::pack_tap(const float*, const Gemm&, int64_t, int64_t, Range, float*) const;
template void DenseConvolution::pack_tap(const double*, const BasicGemm<double>&, int64_t, int64_t, Range,
                                         double*) const;

}  // namespace graven::dnn::cpu
