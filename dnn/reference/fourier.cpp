// The definition's sums, in quadratic time.
#include "dnn/fourier_geometry.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

struct Line {
  using Value = double;

  const FourierGeometry& g;
  const Io& io;
  int64_t index;

  Complex<double> load(int i) const {
    const int64_t at = g.in.start(index) + i * g.in.stride;
    return {io.in(0)[at], g.in.is_complex ? io.in(0)[at + 1] : 0};
  }
  void store(int i, const Complex<double>& y) const {
    const int64_t at = g.out.start(index) + i * g.out.stride;
    io.out().set(at, y.re);
    if (g.out.is_complex) io.out().set(at + 1, y.im);
  }
  double weight(int i) const { return io.in(1)[i]; }
};

KernelPtr fourier(const Problem& problem) {
  const FourierGeometry g = fourier_geometry(problem);
  const auto run = [g](const Io& io) {
    auto* roots = static_cast<Complex<double>*>(io.call.workspace);
    Complex<double>* samples = roots + g.length;
    for (int k = 0; k < g.length; ++k) roots[k] = root_of_unity(k, g.length);
    for (int64_t index = 0; index < g.lines; ++index) {
      const Line line{g, io, index};
      for (int i = 0; i < g.length; ++i) samples[i] = g.sample(line, i);
      for (int k = 0; k < g.out.count; ++k) {
        Complex<double> sum{};
        for (int64_t i = 0; i < g.length; ++i) sum = sum + samples[i] * roots[i * k % g.length];
        g.store_bin<double>(line, k, sum);
      }
    }
  };
  return loops(problem, run, int64_t{2 * sizeof(Complex<double>)} * g.length);
}

}  // namespace

Algorithms fourier_algorithms() {
  return {row("DFT", fourier), row("STFT", fourier)};
}

}  // namespace graven::dnn::reference
