#include "opr/fourier.h"

#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("the FFT matches the definition at every kind of length", "[algorithms]") {
  // Each radix, their mixtures, and lengths that need a convolution, whole or halved.
  const int64_t length = GENERATE(1, 2, 3, 4, 5, 7, 8, 11, 22, 26, 49, 60, 97, 128, 210);
  for (int variant = 0; variant < 8; ++variant) {
    Fixture f;
    const Var x = f.input({variant % 3 == 0 ? 1 : 19, length + variant % 3, variant / 4 + 1});
    const opr::DFT::Param param{.onesided = variant % 2 == 1, .inverse = variant / 2 % 2 == 1, .axis = 1};
    CHECK(check_algorithms(f, apply<opr::DFT>(param, {x}, {length})).contains("fft"));
  }
}

TEST_CASE("the FFT takes lines that exceed a GPU's shared memory", "[algorithms]") {
  Fixture f(DType::Float64);
  CHECK(check_algorithms(f, apply<opr::DFT>({.onesided = true}, {f.input({3701, 2, 1})}, {3701}))
            .contains("fft"));
}

TEST_CASE("the quiet bins of a steady signal do not cancel to zero", "[algorithms]") {
  Fixture f;
  std::vector<float> hann(20);
  for (size_t i = 0; i < hann.size(); ++i)
    hann[i] = 0.5F - 0.5F * std::cos(0.31415927F * static_cast<float>(i));
  const Var steady = f.input_of(Tensor::filled({f.dtype, {1, 100, 1}}, -0.00705188));
  const Var y = apply<opr::STFT>({.onesided = true}, {steady, f.constant(Tensor::of({20}, hann))}, {5});
  check_algorithms(f, y, [](const Tensors& actual, const Tensors& expected) {
    const std::vector<double> bins = actual[0].to_vector<double>();
    const std::vector<double> exact = expected[0].to_vector<double>();
    for (size_t i = 0; i < bins.size(); ++i)
      CHECK(std::abs(bins[i] - exact[i]) <= 1e-6 * std::abs(exact[i]) + 1e-15);
  });
}

TEST_CASE("a NaN in a signal reaches only the frames that hold it", "[algorithms]") {
  Fixture f;
  std::vector<float> samples(400, 1);
  samples[100] = NAN;
  const Var y = apply<opr::STFT>({.onesided = true},
                                 {f.input_of(Tensor::of({1, 400, 1}, samples)), f.input({16})}, {8});
  check_algorithms(f, y, [](const Tensors& actual, const Tensors&) {
    const std::vector<double> bins = actual[0].to_vector<double>();
    const auto is_nan = [](double x) { return std::isnan(x); };
    for (int64_t frame = 0; frame < actual[0].shape()[1]; ++frame)
      CHECK(std::ranges::any_of(std::span(bins).subspan(frame * 18, 18), is_nan) ==
            (frame == 11 || frame == 12));
  });
}

}  // namespace
}  // namespace graven::test
