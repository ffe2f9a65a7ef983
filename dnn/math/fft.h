#pragma once

#include <cstdint>

#include "dnn/math/host_device.h"

// The fast Fourier transform, as a list of steps that every back end runs on lines of its own choosing.
//
// A length whose prime factors are at most 7 takes Stockham's algorithm. Any other becomes a convolution of
// such a length, by Bluestein's. A real signal of even length is transformed as a complex one of half the
// length.
namespace graven::dnn {

// T is a number, or a vector of one number from each of several lines.
template <class T>
struct Complex {
  T re, im;

  GRAVEN_HOST_DEVICE Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  GRAVEN_HOST_DEVICE Complex operator-(const Complex& other) const { return {re - other.re, im - other.im}; }
  template <class Real>
  GRAVEN_HOST_DEVICE Complex operator*(const Complex<Real>& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  template <class Real>
  GRAVEN_HOST_DEVICE Complex scaled(Real factor) const {
    return {re * factor, im * factor};
  }
  GRAVEN_HOST_DEVICE Complex conjugate() const { return {re, -im}; }
  GRAVEN_HOST_DEVICE Complex over_i() const { return {im, -re}; }
};

// Where the lines of a transform lie in its input or its output. Strides count real numbers.
struct FourierLines {
  int64_t per_block, block_stride, line_stride, stride;
  int count;  // Of the elements of a line that are read or written.
  bool is_complex;

  GRAVEN_HOST_DEVICE int64_t start(int64_t line) const {
    return line / per_block * block_stride + line % per_block * line_stride;
  }
};

struct FourierGeometry {
  int64_t lines;
  int length;
  FourierLines in, out;
  bool inverse, has_window;
  bool is_mirrored;  // Whether the input is the first half of a real signal's spectrum.

  // Element i of what is transformed. An inverse transform is a forward one between conjugates. A Line has
  //
  //   using Value = ...;                                    The T of its Complex numbers.
  //   Complex<Value> load(int i) const;                     Below in.count.
  //   void store(int i, const Complex<Value>& y) const;     Below out.count.
  //   Real weight(int i) const;                             Of the window.
  template <class Line>
  GRAVEN_HOST_DEVICE Complex<typename Line::Value> sample(const Line& line, int i) const {
    const bool is_reflection = is_mirrored && 2 * i > length;
    const int source = is_reflection ? length - i : i;
    const typename Line::Value zero{};
    if (source >= in.count) return {zero, zero};
    auto x = line.load(source);
    if (is_mirrored && (i == 0 || 2 * i == length)) x.im = zero;
    if (has_window) x = x.scaled(line.weight(i));
    return inverse && !is_reflection ? x.conjugate() : x;
  }

  template <class Real, class Line>
  GRAVEN_HOST_DEVICE void store_bin(const Line& line, int k, const Complex<typename Line::Value>& y) const {
    line.store(k, inverse ? y.conjugate().scaled(Real(1) / static_cast<Real>(length)) : y);
  }
};

// Its items are independent. It reads one of a line's two buffers, and writes the other.
struct FftStep {
  enum Kind : uint8_t { Load, Butterflies, Filter, Store };

  Kind kind;
  uint8_t radix;
  int items;
  int span;  // The length of the transforms that earlier butterflies have finished.
};

struct FftPlan : FourierGeometry {
  static constexpr int kMaxSteps = 44;

  int points;  // Of the complex transform: the length, or half of it.
  int size;    // Of a buffer: as many, unless the transform is a convolution.
  // Where parts of the table start. It begins with the `size` roots of unity.
  int chirp_at, filter_at, halves_at, table_size;
  int step_count;
  FftStep steps[kMaxSteps];

  GRAVEN_HOST_DEVICE bool is_halved() const { return points != length; }
  GRAVEN_HOST_DEVICE bool is_convolution() const { return size != points; }
};

// One step on one Line.
template <class Real, class Line>
struct FftRun {
  using Number = Complex<typename Line::Value>;

  const FftPlan& plan;
  const FftStep& step;
  const Complex<Real>* table;
  const Line& line;
  const Number* from;
  Number* to;

  // Runs the items first, first + stride, ...
  GRAVEN_HOST_DEVICE void operator()(int first, int stride) const {
    const auto each = [&](auto run) {
      for (int item = first, items = step.items; item < items; item += stride) run(item);
    };
    switch (step.kind) {
      case FftStep::Load: return each([&](int i) { load(i); });
      case FftStep::Filter:
        return each([&](int i) { to[i] = (from[i] * table[plan.filter_at + i]).conjugate(); });
      case FftStep::Store: return each([&](int k) { plan.store_bin<Real>(line, k, bin(k)); });
      default: break;
    }
    switch (step.radix) {
      case 2: return each([&](int j) { butterfly<2>(j); });
      case 3: return each([&](int j) { butterfly<3>(j); });
      case 4: return each([&](int j) { butterfly<4>(j); });
      case 5: return each([&](int j) { butterfly<5>(j); });
      default: return each([&](int j) { butterfly<7>(j); });
    }
  }

  GRAVEN_HOST_DEVICE void load(int i) const {
    Number z{};
    if (i < plan.points) {
      z = plan.is_halved() ? Number{plan.sample(line, 2 * i).re, plan.sample(line, 2 * i + 1).re}
                           : plan.sample(line, i);
      if (plan.is_convolution()) z = z * table[plan.chirp_at + i];
    }
    to[i] = z;
  }

  template <int kRadix>
  GRAVEN_HOST_DEVICE void butterfly(int j) const {
    const int apart = step.items;
    const int span = step.span;
    const int k = j % span;
    const int root = k * (apart / span);
    Number x[kRadix] = {from[j]};
    for (int r = 1; r < kRadix; ++r)
      x[r] = span == 1 ? from[j + r * apart] : from[j + r * apart] * table[r * root];

    const int first = (j - k) * kRadix + k;
    const auto put = [&](int r, const Number& y) { to[first + r * span] = y; };
    if constexpr (kRadix == 2) {
      put(0, x[0] + x[1]);
      put(1, x[0] - x[1]);
    } else if constexpr (kRadix == 4) {
      put(0, (x[0] + x[2]) + (x[1] + x[3]));
      put(1, (x[0] - x[2]) + (x[1] - x[3]).over_i());
      put(2, (x[0] + x[2]) - (x[1] + x[3]));
      put(3, (x[0] - x[2]) - (x[1] - x[3]).over_i());
    } else {
      // Inputs r and -r share a cosine and a sine, and so do outputs q and -q.
      Number total = x[0];
      for (int q = 1; 2 * q < kRadix; ++q) {
        total = total + (x[q] + x[kRadix - q]);
        Number even = x[0];
        Number odd{};
        for (int r = 1; 2 * r < kRadix; ++r) {
          const Complex<Real> turn = table[q * r % kRadix * apart];
          even = even + (x[r] + x[kRadix - r]).scaled(turn.re);
          odd = odd + (x[r] - x[kRadix - r]).scaled(turn.im);
        }
        put(q, even - odd.over_i());
        put(kRadix - q, even + odd.over_i());
      }
      put(0, total);
    }
  }

  // Of the complex transform, which repeats.
  GRAVEN_HOST_DEVICE Number point(int k) const {
    if (k == plan.points) k = 0;
    return plan.is_convolution() ? from[k].conjugate() * table[plan.chirp_at + k] : from[k];
  }

  GRAVEN_HOST_DEVICE Number bin(int k) const {
    if (!plan.is_halved()) return point(k);
    // The even samples were the real parts, and the odd ones the imaginary parts.
    const int low = k <= plan.points ? k : plan.length - k;
    const Number a = point(low);
    const Number b = point(plan.points - low).conjugate();
    const Number y = ((a + b) + (a - b).over_i() * table[plan.halves_at + low]).scaled(Real(0.5));
    return low == k ? y : y.conjugate();
  }
};

}  // namespace graven::dnn
