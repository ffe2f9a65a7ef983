#include "opr/fourier.h"

#include "opr/checks.h"

namespace graven::opr {
namespace {

// Kernels index a padded transform with 32 bits.
constexpr int64_t kLongest = 1 << 27;

void check_signal(const TensorType& x, Dim length) {
  require_float(x, "the input");
  require(may_equal(x.shape.back(), 1) || may_equal(x.shape.back(), 2),
          "the last axis of {} must be 1 for real numbers or 2 for complex ones", x);
  require(!provably_less(length, 1) && !provably_less(kLongest, length),
          "the length is {}, but must be 1 to {}", length, kLongest);
}

Dim bins_of(Dim length, bool onesided) {
  return onesided ? floor_div(length, 2) + 1 : length;
}

}  // namespace

TensorTypes DFT::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1, "it needs one length");
  require_rank(in[0], 2, kMaxRank, "the input");
  check_signal(in[0], in.dims[0]);
  const int64_t axis = normalize_axis(param.axis, in[0].rank());
  require(axis + 1 < std::ssize(in[0].shape),
          "it cannot transform the last axis, which holds the parts of a number");
  TensorType y = in[0];
  y.shape[axis] = bins_of(in.dims[0], param.onesided && !param.inverse);
  y.shape.back() = param.onesided && param.inverse ? 1 : 2;
  return {y};
}

TensorTypes STFT::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1, "it needs one step");
  require(!param.inverse, "it has no inverse");
  require_same_dtype(in);
  require_rank(in[0], 3, 3, "the signal");
  require_rank(in[1], 1, 1, "the window");
  const Dim samples = in[0].shape[1];
  const Dim length = in[1].shape[0];
  const Dim step = in.dims[0];
  check_signal(in[0], length);
  require(!provably_less(step, 1) && !provably_less(kMaxElements, step), "the step is {}", step);
  require(!provably_less(samples, length), "a signal of {} samples is shorter than a frame of {}", samples,
          length);
  const Dim frames = floor_div(samples - length, step) + 1;
  return {{in[0].dtype, {in[0].shape[0], frames, bins_of(length, param.onesided), 2}}};
}

}  // namespace graven::opr
