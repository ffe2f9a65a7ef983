#pragma once

#include "dnn/cpu/convolution_kernel.h"
#include "dnn/cpu/gemm.h"

namespace graven::dnn::cpu {

// A convolution that is computed by matrix products, one per band of channels. A band is one group or, where
// groups are too narrow to fill a vector, several with zeros between their weights.
class DenseConvolution : public ConvolutionKernel {
 protected:
  static bool can_pair(const Problem& problem);
  explicit DenseConvolution(const Problem& problem);

  // Packs what one tap multiplies some input channels of a band by, as rows of one of the band's panels.
  template <class T>
  void pack_tap(const T* w, int64_t band, int64_t panel, int64_t tap, Range inputs, T* rows) const;

  const int64_t bands;
  const int64_t band_inputs = g.in_channels / bands;
  const int64_t band_outputs = g.out_channels / bands;
};

}  // namespace graven::dnn::cpu
