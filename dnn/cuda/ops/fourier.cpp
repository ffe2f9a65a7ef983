#include "dnn/cuda/ops/fourier.h"

#include "dnn/cuda/device.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/fourier_geometry.h"

namespace graven::dnn::cuda {
namespace {

class Fourier final : public Kernel {
 public:
  static bool supports(const Problem& /*problem*/) { return true; }

  explicit Fourier(const Problem& problem)
      : device_(device_of(problem)),
        fft_{plan_fft(fourier_geometry(problem)), problem.outputs[0].dtype, transforms_in_float64(problem)} {}

  int64_t workspace_bytes() const override { return workspace_for(fft_, device_.hardware()); }
  int64_t table_bytes() const override {
    return 2 * size_of(fft_.in_float64 ? DType::Float64 : DType::Float32) * fft_.plan.table_size;
  }

  void prepare(Weights& /*weights*/, Stream& stream) override {
    table_ = device_.allocate(table_bytes());
    fft_.table = table_.get();
    const auto upload = [&](const auto& table) {
      stream.copy(table_.get(), table.data(), table_bytes());
      stream.synchronize();
    };
    fft_.in_float64 ? upload(fft_table<double>(fft_.plan)) : upload(fft_table<float>(fft_.plan));
  }

  void run(const Call& call) override {
    fft_.x = call.inputs[0];
    fft_.window = fft_.plan.has_window ? call.inputs[1] : nullptr;
    fft_.y = call.outputs[0];
    fft_.workspace = call.workspace;
    cuda::run(queue_of(call), fft_);
  }

 private:
  const CudaDevice& device_;
  Fft fft_;
  Buffer table_;
};

}  // namespace

Algorithms fourier_algorithms() {
  return for_operators({"DFT", "STFT"}, {{.name = "fft", .create = create_if_supported<Fourier>}});
}

}  // namespace graven::dnn::cuda
