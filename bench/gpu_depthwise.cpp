// Times the depthwise layers of mobilenet_v2 and efficientnet_b0 at batch 64 in float16, beside cuDNN and a
// copy.
#include <algorithm>
#include <cstdio>

#include "runtime/ceilings.h"
#include "runtime/cost.h"
#include "runtime/planning/algorithm_choice.h"
#include "runtime/planning/timing.h"
#include "runtime/weight_cache.h"
#include "schema/convolution.h"
#include "schema/tensor.h"

namespace graven {
namespace {

using schema::ActivationKind;

constexpr int64_t kBatch = 64;

struct Layer {
  int64_t side, channels, taps, stride;
  ActivationKind activation;
};

constexpr ActivationKind kClip = ActivationKind::Clip, kSilu = ActivationKind::Silu;
constexpr Layer kLayers[] = {
    {112, 32, 3, 1, kClip}, {112, 96, 3, 2, kClip}, {56, 144, 3, 1, kClip}, {56, 144, 3, 2, kClip},
    {28, 192, 3, 1, kClip}, {28, 192, 3, 2, kClip}, {14, 384, 3, 1, kClip}, {14, 576, 3, 1, kClip},
    {14, 576, 3, 2, kClip}, {7, 960, 3, 1, kClip},  {112, 32, 3, 1, kSilu}, {112, 96, 3, 2, kSilu},
    {56, 144, 3, 1, kSilu}, {56, 144, 5, 2, kSilu}, {28, 240, 5, 1, kSilu}, {28, 240, 3, 2, kSilu},
    {14, 480, 3, 1, kSilu}, {14, 480, 5, 1, kSilu}, {14, 672, 5, 1, kSilu}, {14, 672, 5, 2, kSilu},
    {7, 1152, 5, 1, kSilu}, {7, 1152, 3, 1, kSilu}};

// If it is not `whole`, the bias and the activation are left out.
dnn::Problem problem_of(const Layer& layer, bool whole, const dnn::Device& device) {
  const auto [side, channels, taps, stride, activation] = layer;
  const TensorDesc filter{DType::Float16, {channels, taps, taps, 1}};
  const TensorDesc bias{DType::Float16, {1, 1, 1, channels}};
  dnn::Problem problem{
      .op = whole ? "ConvBias" : "Convolution",
      .param = schema::ConvolutionParam{.strides = {stride, stride},
                                        .pads_begin = {taps / 2, taps / 2},
                                        .pads_end = {taps / 2, taps / 2},
                                        .groups = channels,
                                        .format = schema::Format::NHWC,
                                        .activation = {whole ? activation : ActivationKind::Identity, 0, 6}},
      .inputs = {{DType::Float16, {kBatch, side, side, channels}}, filter, bias},
      .outputs = {{DType::Float16, {kBatch, side / stride, side / stride, channels}}},
      .constants = {Tensor(), runtime::sample_tensor(filter), runtime::sample_tensor(bias)},
      .device = &device};
  problem.inputs.resize(whole ? 3 : 2);
  problem.constants.resize(problem.inputs.size());
  return problem;
}

// Moves as many bytes as the layer, and so shows what a call of that size costs.
dnn::Problem copy_like(const dnn::Problem& layer) {
  const TensorDesc pixels{DType::Float16, {(layer.inputs[0].count() + layer.outputs[0].count()) / 2}};
  return {.op = "Transpose",
          .param = schema::TransposeParam{.permutation = {0}},
          .inputs = {pixels},
          .outputs = {pixels},
          .constants = {Tensor()},
          .device = layer.device};
}

// A row of calls in one recording. Each has tensors of its own, and together they are far larger than the
// caches.
class Row {
 public:
  Row(const dnn::Problem& problem, dnn::KernelPtr kernel, dnn::Stream& stream)
      : kernel_(std::move(kernel)), weights_(*problem.device), stream_(stream) {
    constexpr double kLeastBytes = 1e9;
    const dnn::Device& device = *problem.device;
    std::vector<const void*> inputs = weights_.prepare(*kernel_, problem, stream);
    workspace_ = device.allocate(kernel_->workspace_bytes());
    for (double bytes = 0; bytes < kLeastBytes; bytes += runtime::bytes_of(problem)) {
      calls_.emplace_back(runtime::sample_buffer(problem.inputs[0], device, stream),
                          device.allocate(problem.outputs[0].bytes()));
    }
    const auto enqueue = [&] {
      for (const auto& [x, y] : calls_) {
        inputs[0] = x.get();
        void* output = y.get();
        kernel_->run({inputs.data(), &output, workspace_.get(), stream});
      }
    };
    enqueue();
    recording_ = stream.record(enqueue, nullptr);
  }

  void take_turn() {
    seconds_.push_back(stream_.time([&] { recording_->replay(); }) / static_cast<double>(calls_.size()));
  }

  double median_seconds() {
    std::ranges::sort(seconds_);
    return seconds_[seconds_.size() / 2];
  }

 private:
  dnn::KernelPtr kernel_;
  runtime::WeightCache weights_;
  dnn::Stream& stream_;
  Buffer workspace_;
  std::vector<std::pair<Buffer, Buffer>> calls_;
  dnn::RecordingPtr recording_;
  std::vector<double> seconds_;
};

dnn::KernelPtr named_kernel(std::string_view name, const dnn::Problem& problem) {
  for (const dnn::Algorithm& algorithm : problem.device->algorithms()) {
    if (algorithm.op != problem.op || algorithm.name != name) continue;
    if (dnn::KernelPtr kernel = algorithm.create(problem)) return kernel;
  }
  fail("{} does not take {}", name, problem.key());
}

void compare(const Layer& layer, double copy_rate, const dnn::Device& device, dnn::Stream& stream) {
  constexpr int kTurns = 9;
  const dnn::Problem whole = problem_of(layer, true, device);
  const dnn::Problem plain = problem_of(layer, false, device);
  runtime::TuningRecords unused;
  runtime::Choice choice = runtime::choose_algorithm(whole, {}, unused, stream);
  Row ours(whole, std::move(choice.kernel), stream);
  Row cudnn(plain, named_kernel("cudnn", plain), stream);
  const dnn::Problem moving = copy_like(whole);
  Row copy(moving, runtime::choose_algorithm(moving, {}, unused, stream).kernel, stream);
  for (int turn = 0; turn < kTurns; ++turn) {
    ours.take_turn();
    cudnn.take_turn();
    copy.take_turn();
  }
  fmt::print("| {0}x{0}x{1} | {2}x{2} | {3} | {4} | `{5}` | {6:.1f} | {7:.1f} | {8:.1f} | {9:.0f}% |\n",
             layer.side, layer.channels, layer.taps, layer.stride,
             layer.activation == kSilu ? "SiLU" : "ReLU6", choice.algorithm->name,
             ours.median_seconds() * 1e6, cudnn.median_seconds() * 1e6, copy.median_seconds() * 1e6,
             100 * runtime::bytes_of(whole) / ours.median_seconds() / copy_rate);
}

}  // namespace
}  // namespace graven

int main() try {
  const graven::dnn::DevicePtr device = graven::dnn::open_device({"cuda"});
  const auto stream = device->make_stream();
  const double copy_rate = graven::runtime::copy_rate(*device, *stream);
  fmt::print("{}. A copy moves {:.2f} TB/s.\n\n", device->identity(), copy_rate / 1e12);
  fmt::print(
      "| Input | Window | Stride | Activation | Algorithm | Graven, µs | cuDNN, µs | Copy, µs | Share of the "
      "bandwidth |\n");
  fmt::print("|---|---|---|---|---|---|---|---|---|\n");
  for (const graven::Layer& layer : graven::kLayers) graven::compare(layer, copy_rate, *device, *stream);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
