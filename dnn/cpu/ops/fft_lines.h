#pragma once

#include <algorithm>
#include <utility>

#include "dnn/math/fft.h"

namespace graven::dnn::cpu {

// It computes in Real, on tensors of Stored.
template <class Real, class Stored>
struct FftCall {
  const FftPlan& plan;
  const Complex<Real>* table;
  const Stored *x, *window;
  Stored* y;
};

// Neighbouring lines, one in each lane of Lanes: Real itself, or one of the compiler's vectors of it. Lanes
// beyond the last line repeat it.
template <class Real, class Stored, class Lanes>
class FftLines {
 public:
  using Value = Lanes;
  static constexpr int kCount = sizeof(Lanes) / sizeof(Real);  // NOLINT(bugprone-sizeof-expression)

  FftLines(const FftCall<Real, Stored>& call, int64_t first) : call_(call) {
    for (int lane = 0; lane < kCount; ++lane) {
      const int64_t line = std::min(first + lane, call.plan.lines - 1);
      x_[lane] = call.x + call.plan.in.start(line);
      y_[lane] = call.y + call.plan.out.start(line);
    }
  }

  // `buffers` has room for twice the plan's size.
  void transform(void* buffers) const {
    const FftPlan& plan = call_.plan;
    auto* from = static_cast<Complex<Lanes>*>(buffers);
    auto* to = from + plan.size;
    for (int step = 0; step < plan.step_count; ++step, std::swap(from, to))
      FftRun<Real, FftLines>{plan, plan.steps[step], call_.table, *this, from, to}(0, 1);
  }

  Complex<Lanes> load(int i) const {
    const int64_t at = i * call_.plan.in.stride;
    Complex<Lanes> x{};
    gather(at, x.re, std::make_index_sequence<kCount>());
    if (call_.plan.in.is_complex) gather(at + 1, x.im, std::make_index_sequence<kCount>());
    return x;
  }

  void store(int i, const Complex<Lanes>& y) const {
    const int64_t at = i * call_.plan.out.stride;
    scatter(at, y.re);
    if (call_.plan.out.is_complex) scatter(at + 1, y.im);
  }

  Real weight(int i) const { return call_.window[i]; }

 private:
  template <size_t... kLane>
  void gather(int64_t at, Lanes& values, std::index_sequence<kLane...> /*lanes*/) const {
    values = Lanes{x_[kLane][at]...};
  }

  void scatter(int64_t at, const Lanes& values) const {
    if constexpr (kCount == 1) {
      y_[0][at] = static_cast<Stored>(values);
    } else {
      for (int lane = 0; lane < kCount; ++lane) y_[lane][at] = static_cast<Stored>(values[lane]);
    }
  }

  const FftCall<Real, Stored>& call_;
  const Stored* x_[kCount];
  Stored* y_[kCount];
};

// Transforms so many lines at once.
template <class Real, class Stored>
struct FftKernel {
  int lanes;
  void (*transform)(const FftCall<Real, Stored>& call, int64_t first_line, void* buffers);
};

namespace simd {
// With the widest vectors that the processor has.
FftKernel<float, float> fft_kernel(float real);
FftKernel<double, float> fft_kernel(double real);
}  // namespace simd

}  // namespace graven::dnn::cpu
