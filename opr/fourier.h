#pragma once

#include "graph/graph.h"
#include "schema/fourier.h"

// Discrete Fourier transforms. The last axis of a tensor has a real number, or the two parts of a complex
// one.
namespace graven::opr {

// Its one dim is the length, to which the axis of x is cut or padded with zeros. The last axis of x is 1 if
// it is real and 2 if complex. The inverse divides by the length, and if onesided gives a real signal.
struct DFT {
  using Param = schema::FourierParam;
  static constexpr std::string_view name = "DFT";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (signal, window): (batch, samples, 1 or 2) and (length). Its one dim is the step between frames. Gives
// (batch, frames, bins, 2), the DFT of each frame times the window.
struct STFT {
  using Param = schema::FourierParam;
  static constexpr std::string_view name = "STFT";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using FourierOperators = TypeList<DFT, STFT>;

}  // namespace graven::opr
