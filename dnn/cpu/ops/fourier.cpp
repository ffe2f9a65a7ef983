// DFT and STFT. Threads share the lines, and a vector holds the same element of several.
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/fft_lines.h"
#include "dnn/cpu/support.h"
#include "dnn/fourier_geometry.h"

namespace graven::dnn::cpu {
namespace {

template <class Real, class Stored>
FftKernel<Real, Stored> kernel_for([[maybe_unused]] const FftPlan& plan) {
  if constexpr (std::is_same_v<Stored, float>) {
    // Unused lanes cost little time, but they take memory.
    constexpr int kSmallSize = 1 << 12;
    const FftKernel<Real, float> vectors = simd::fft_kernel(Real());
    if (plan.lines * 2 >= (plan.size <= kSmallSize ? 4 : vectors.lanes)) return vectors;
  }
  return {1, [](const FftCall<Real, Stored>& call, int64_t line, void* buffers) {
            FftLines<Real, Stored, Real>(call, line).transform(buffers);
          }};
}

template <class Real, class Stored>
class Fourier final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.outputs[0].dtype == dtype_of<Stored>(); }

  explicit Fourier(const Problem& problem)
      : plan_(plan_fft(fourier_geometry(problem))),
        kernel_(kernel_for<Real, Stored>(plan_)),
        groups_(ceil_div(plan_.lines, kernel_.lanes)) {
    const int64_t worthwhile = std::min(groups_, ceil_div(groups_ * plan_.size, kPointsPerThread));
    threads_ = static_cast<int>(std::min<int64_t>(threads_of(problem), worthwhile));
    buffers_ = workspace_.add<Complex<Real>>(int64_t{2} * plan_.size * kernel_.lanes, threads_);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  int64_t table_bytes() const override { return plan_.table_size * int64_t{sizeof(Complex<Real>)}; }
  void prepare(Weights& /*weights*/, Stream& /*stream*/) override { table_ = fft_table<Real>(plan_); }

  void run(const Call& call) override {
    const FftCall<Real, Stored> fft{plan_, table_.data(), call.in<Stored>(0),
                                    plan_.has_window ? call.in<Stored>(1) : nullptr, call.out<Stored>()};
    pool_of(call.stream).for_each(threads_, [&](int64_t part, int) {
      const Range groups = part_of(groups_, threads_, part);
      for (int64_t group = groups.begin; group < groups.end; ++group)
        kernel_.transform(fft, group * kernel_.lanes, buffers_.in(call, static_cast<int>(part)));
    });
  }

 private:
  static constexpr int64_t kPointsPerThread = 256;  // Fewer are not worth a hand-off.

  FftPlan plan_;
  FftKernel<Real, Stored> kernel_;
  int64_t groups_;
  int threads_;  // Those that have work, since each needs buffers.
  std::vector<Complex<Real>> table_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<Complex<Real>> buffers_;
};

KernelPtr create(const Problem& problem) {
  if (KernelPtr kernel = create_if_supported<Fourier<double, double>>(problem)) return kernel;
  return transforms_in_float64(problem) ? create_if_supported<Fourier<double, float>>(problem)
                                        : create_if_supported<Fourier<float, float>>(problem);
}

}  // namespace

Algorithms fourier_algorithms() {
  return for_operators({"DFT", "STFT"}, {{.name = "fft", .create = create}});
}

}  // namespace graven::dnn::cpu
