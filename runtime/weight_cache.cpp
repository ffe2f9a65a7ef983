#include "runtime/weight_cache.h"

#include <algorithm>

namespace graven::runtime {

class WeightCache::KernelWeights final : public dnn::Weights {
 public:
  KernelWeights(WeightCache& cache, const dnn::Problem& problem, dnn::Stream& stream)
      : was_packed(problem.inputs.size()), cache_(cache), problem_(problem), stream_(stream) {}

  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    was_packed[input] = true;
    return cache_.packed(problem_.constants[input], layout, bytes, packer, stream_);
  }

  std::vector<bool> was_packed;

 private:
  WeightCache& cache_;
  const dnn::Problem& problem_;
  dnn::Stream& stream_;
};

std::vector<const void*> WeightCache::prepare(dnn::Kernel& kernel, const dnn::Problem& problem,
                                              dnn::Stream& stream) {
  KernelWeights weights(*this, problem, stream);
  kernel.prepare(weights, stream);
  std::vector<const void*> addresses(problem.inputs.size());
  for (size_t input = 0; input < addresses.size(); ++input) {
    if (problem.is_constant(input) && !weights.was_packed[input]) {
      addresses[input] = unpacked(problem.constants[input], stream);
    }
  }
  return addresses;
}

const void* WeightCache::unpacked(const Tensor& weight, dnn::Stream& stream) {
  if (device_.is_host()) return weight.data();
  const auto copy = [&](const void*, void* to) {
    std::ranges::copy(weight.bytes(), static_cast<std::byte*>(to));
  };
  return packed(weight, "", weight.desc().bytes(), copy, stream);
}

const void* WeightCache::packed(const Tensor& weight, std::string_view layout, int64_t bytes,
                                dnn::Weights::Packer packer, dnn::Stream& stream) {
  const std::pair key(weight.storage().get(), fmt::format("{} {}", weight.desc(), layout));
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second.address;

  const std::byte* source = weight.data();
  std::byte* address = allocate(bytes);
  if (device_.is_host()) {
    packer(source, address);
  } else {
    const Buffer staging = allocate_host(bytes);
    packer(source, staging.get());
    stream.copy(address, staging.get(), bytes);
    stream.synchronize();
  }
  weight.storage()->release_pages();
  entries_[key] = {weight, address};
  return address;
}

std::byte* WeightCache::allocate(int64_t bytes) {
  constexpr int64_t kWeightAlignment = 256;  // What GPU libraries ask for.
  bytes = round_up(std::max<int64_t>(bytes, 1), kWeightAlignment);
  if (bytes > room_) {
    const int64_t size = std::max(bytes, std::clamp<int64_t>(4 * total_, 1 << 18, 64 << 20));
    next_ = slabs_.emplace_back(device_.allocate(size)).get();
    room_ = size;
  }
  room_ -= bytes;
  total_ += bytes;
  return std::exchange(next_, next_ + bytes);
}

}  // namespace graven::runtime
