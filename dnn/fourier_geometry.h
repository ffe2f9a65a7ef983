#pragma once

#include <vector>

#include "dnn/algorithm.h"
#include "dnn/math/fft.h"

namespace graven::dnn {

// Of a DFT or an STFT.
FourierGeometry fourier_geometry(const Problem& problem);

FftPlan plan_fft(const FourierGeometry& geometry);
// Real is float or double.
template <class Real>
std::vector<Complex<Real>> fft_table(const FftPlan& plan);

// exp(-2 pi i k / n), exact at quarter turns.
Complex<double> root_of_unity(int64_t k, int64_t n);

// An STFT always does. In float32 the quiet bins of a steady frame cancel to exactly 0, whose phase, 0 / 0,
// and logarithm then spoil a whole model.
bool transforms_in_float64(const Problem& problem);

}  // namespace graven::dnn
