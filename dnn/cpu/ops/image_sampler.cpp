#include "dnn/cpu/ops/image_sampler.h"

namespace graven::dnn::cpu {

template <class T>
ImageSampler<T>::ImageSampler(const Problem& problem, int64_t taps, WorkspaceLayout& workspace,
                              bool takes_maximum)
    : batch_(problem.inputs[0].shape[0]),
      channels_(problem.inputs[0].shape[1]),
      pixels_(problem.inputs[0].count() / batch_ / channels_),
      interleaves_(channels_ >= profile_of(problem).float_lanes && taps > pixels_),
      takes_maximum_(takes_maximum) {
  if (!interleaves_) return;
  image_ = workspace.add<T>(problem.inputs[0].count());
  tile_ = workspace.add<T>(kMostPoints * channels_, threads_of(problem));
}

template <class T>
void ImageSampler<T>::read_image(const Call& call) const {
  if (!interleaves_) return;
  constexpr int64_t kBlock = 64;
  const int64_t blocks = ceil_div(pixels_, kBlock);
  pool_of(call.stream).for_ranges(batch_ * blocks, kBlock * channels_, [&](Range range, int) {
    for (int64_t block = range.begin; block < range.end; ++block) {
      const int64_t start = block / blocks * channels_ * pixels_;
      const int64_t pixel = block % blocks * kBlock;
      transpose_(call.in<T>(0) + start + pixel, pixels_, image_.in(call) + start + pixel * channels_,
                 channels_, channels_, std::min(kBlock, pixels_ - pixel));
    }
  });
}

template <class T>
void ImageSampler<T>::blend(const Call& call, int thread, int64_t sample,
                            std::span<const simd::Point<T>> points, T* out, int64_t plane_stride) const {
  const int64_t start = sample * channels_ * pixels_;
  if (!interleaves_)
    return blend_({points, channels_, call.in<T>(0) + start, pixels_, out, 1, plane_stride, takes_maximum_});
  T* tile = tile_.in(call, thread);
  blend_({points, channels_, image_.in(call) + start, 1, tile, channels_, 1, takes_maximum_});
  transpose_(tile, channels_, out, plane_stride, std::ssize(points), channels_);
}

template class ImageSampler<float>;
template class ImageSampler<double>;

}  // namespace graven::dnn::cpu
