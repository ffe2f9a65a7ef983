// BatchNorm in training and its gradient, where the channels are the last axis.
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/batch_norm_simd.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/simd/reduce.h"
#include "schema/normalization.h"

namespace graven::dnn::cpu {
namespace {

class ChannelsLastNorm : public Kernel {
 public:
  // Input 2 is per channel in both operators.
  static bool supports(const Problem& problem) {
    const TensorDesc& x = problem.inputs[0];
    const TensorDesc& statistic = problem.inputs[2];
    return problem.param.as<schema::BatchNormParam>().mode == schema::BatchNormMode::Training &&
           x.dtype == DType::Float32 && statistic.dtype == DType::Float32 && x.rank() > 0 && x.count() > 0 &&
           statistic.count() == x.shape.back() && statistic.shape.back() == x.shape.back();
  }

  explicit ChannelsLastNorm(const Problem& problem)
      : channels(problem.inputs[0].shape.back()),
        pixels(problem.inputs[0].count() / channels),
        scratch(workspace_.add<float>(2 * channels)),
        blocks_(ceil_div(pixels, kBlockPixels)),
        partial_(workspace_.add<float>(blocks_ * channels)) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

 private:
  static constexpr int64_t kBlockPixels = 128;
  WorkspaceLayout workspace_;

 protected:
  // Calls work(offset, pixels, sums of the block) for each block.
  template <class Work>
  void for_each_block(const Call& call, Work work) const {
    pool_of(call.stream).for_ranges(blocks_, kBlockPixels * channels / 4, [&](Range blocks, int) {
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        work(block * kBlockPixels * channels, std::min(kBlockPixels, pixels - block * kBlockPixels),
             partial_.in(call) + block * channels);
      }
    });
  }

  void sum(const Call& call, const float* x, float scale, float* out) const {
    for_each_block(call, [&](int64_t offset, int64_t count, float* sums) {
      simd::reduce_kernels().sum_of_pixels({x + offset, 1, 0, count, channels, channels}, 1, sums);
    });
    add_blocks(call, scale, out);
  }

  // Of (a - a_centre) * (b - b_centre).
  void sum_products(const Call& call, const float* a, const float* a_centre, const float* b,
                    const float* b_centre, float* out) const {
    for_each_block(call, [&](int64_t offset, int64_t count, float* sums) {
      std::fill_n(sums, channels, 0.0F);
      kernels.add_products({a + offset, channels, a_centre}, {b + offset, channels, b_centre}, count,
                           channels, sums);
    });
    add_blocks(call, 1, out);
  }

  const simd::ChannelKernels& kernels = simd::channel_kernels();
  const int64_t channels, pixels;
  const WorkspaceLayout::Part<float> scratch;

 private:
  void add_blocks(const Call& call, float scale, float* out) const {
    simd::reduce_kernels().sum_of_pixels({partial_.in(call), 1, 0, blocks_, channels, channels}, scale, out);
  }

  const int64_t blocks_;
  const WorkspaceLayout::Part<float> partial_;
};

class Forward final : public ChannelsLastNorm {
 public:
  explicit Forward(const Problem& problem)
      : ChannelsLastNorm(problem),
        param_(problem.param.as<schema::BatchNormParam>()),
        outputs_(problem.outputs.size()) {}

  void run(const Call& call) override {
    const float* x = call.in<float>(0);
    float* mean = call.out<float>(outputs_ - 2);
    float* inverse_deviation = call.out<float>(outputs_ - 1);
    float* squares = scratch.in(call);
    float* scale = squares + channels;
    const auto count = static_cast<double>(pixels);
    sum(call, x, static_cast<float>(1 / count), mean);
    sum_products(call, x, mean, x, mean, squares);
    for (int64_t c = 0; c < channels; ++c) {
      inverse_deviation[c] = static_cast<float>(1 / std::sqrt(squares[c] / count + param_.epsilon));
      scale[c] = call.in<float>(1)[c] * inverse_deviation[c];
      if (outputs_ < 5) continue;
      call.out<float>(1)[c] = blend(call.in<float>(3)[c], mean[c]);
      call.out<float>(2)[c] = blend(call.in<float>(4)[c], squares[c] / (count - 1));
    }
    for_each_block(call, [&](int64_t offset, int64_t block_pixels, float*) {
      kernels.combine({x + offset, channels, mean}, scale, nullptr, nullptr, call.in<float>(2), block_pixels,
                      channels, call.out<float>() + offset);
    });
  }

 private:
  float blend(double running, double batch) const {
    return static_cast<float>((1 - param_.momentum) * running + param_.momentum * batch);
  }

  schema::BatchNormParam param_;
  size_t outputs_;
};

class Backward final : public ChannelsLastNorm {
 public:
  explicit Backward(const Problem& problem) : ChannelsLastNorm(problem), dy_scale_(channels) {}

  void run(const Call& call) override {
    const float* x = call.in<float>(0);
    const float* dy = call.in<float>(1);
    const float* mean = call.in<float>(2);
    float* dgamma = call.out<float>(0);
    float* dbeta = call.out<float>(1);
    float* x_scale = scratch.in(call);
    float* shift = x_scale + channels;
    sum(call, dy, 1, dbeta);
    sum_products(call, x, mean, dy, nullptr, dgamma);
    for (int64_t c = 0; c < channels; ++c) {
      const float inverse_deviation = call.in<float>(3)[c];
      dgamma[c] *= inverse_deviation;
      dy_scale_[c] = call.in<float>(4)[c] * inverse_deviation;
      x_scale[c] = -dy_scale_[c] * inverse_deviation * dgamma[c] / static_cast<float>(pixels);
      shift[c] = -dy_scale_[c] * dbeta[c] / static_cast<float>(pixels);
    }
    for_each_block(call, [&](int64_t offset, int64_t block_pixels, float*) {
      kernels.combine({x + offset, channels, mean}, x_scale, dy + offset, dy_scale_.data(), shift,
                      block_pixels, channels, call.out<float>(2) + offset);
    });
  }

 private:
  std::vector<float> dy_scale_;
};

}  // namespace

Algorithms batch_norm_algorithms() {
  return {{"BatchNorm", "vector", create_if_supported<Forward>},
          {"BatchNormBackward", "vector", create_if_supported<Backward>}};
}

}  // namespace graven::dnn::cpu
