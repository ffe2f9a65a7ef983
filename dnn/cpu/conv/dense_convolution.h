#pragma once

#include "dnn/cpu/conv/convolution_kernel.h"
#include "dnn/cpu/gemm/gemm.h"

namespace graven::dnn::cpu {

// A convolution that is computed by GEMMs, one per band of channels. A band is one group or, where
// groups are too narrow to fill a vector, several with zeros between their weights.
class DenseConvolution : public ConvolutionKernel {
 protected:
  explicit DenseConvolution(const Problem& problem);

  // Packs what one tap multiplies some input channels of a band by, as rows of a panel. `index` counts
  // through the panels of all bands.
  template <class T>
  void pack_tap(const T* w, const BasicGemm<T>& gemm, int64_t index, int64_t tap, Range inputs,
                T* rows) const;

  // Sets `filter` to the panels that this GEMM reads, with the taps along its K.
  template <class T>
  void pack_filter_for(const Problem& problem, const BasicGemm<T>& gemm) {
    const auto pack = [this, &gemm](const T* w, int64_t panel, T* packed) {
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        pack_tap(w, gemm, panel, tap, {0, band_inputs},
                 packed + gemm.panel_offset(panel) + tap * band_inputs * gemm.panel_width());
      }
    };
    const std::string layout = fmt::format("filter {} {}", gemm.layout(), g.groups);
    filter = {problem, 1, layout, bands * gemm.packed_size(), bands * gemm.panel_count(), pack, workspace};
  }

  const int64_t bands;
  const int64_t band_inputs = g.in_channels / bands;
  const int64_t band_outputs = g.out_channels / bands;
};

int64_t count_bands(const WindowGeometry& g);

}  // namespace graven::dnn::cpu
