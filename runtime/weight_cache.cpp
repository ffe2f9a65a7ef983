#include "runtime/weight_cache.h"

#include <algorithm>

namespace graven::runtime {

namespace {

std::string lasting_key(const Tensor& weight, const std::string& form) {
  return fmt::format("{:016x} {}", weight.storage()->fingerprint(weight.desc().bytes()), form);
}

}  // namespace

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
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second.data.get();

  const auto remember = [&](std::shared_ptr<const std::byte> data) {
    return (entries_[key] = {weight, std::move(data), bytes}).data.get();
  };
  const auto stored = adopted_.empty() ? adopted_.end() : adopted_.find(lasting_key(weight, key.second));
  if (stored != adopted_.end() && stored->second.count() == bytes)
    return remember({stored->second.storage(), stored->second.data()});

  const std::byte* source = weight.data();
  Buffer target = allocate(bytes);
  if (device_.is_host()) {
    packer(source, target.get());
  } else {
    const Buffer staging = allocate_host(bytes);
    packer(source, staging.get());
    stream.copy(target.get(), staging.get(), bytes);
    stream.synchronize();
  }
  weight.storage()->release_pages();
  return remember(std::move(target));
}

std::map<std::string, Tensor> WeightCache::packed_weights() {
  const std::lock_guard lock(mutex_);
  std::map<std::string, Tensor> weights;
  for (const auto& [key, entry] : entries_) {
    if (device_.is_host())
      weights[lasting_key(entry.weight, key.second)] = {{DType::UInt8, {entry.bytes}}, entry.data};
  }
  return weights;
}

Buffer WeightCache::allocate(int64_t bytes) {
  constexpr int64_t kWeightAlignment = 256;  // What GPU libraries ask for.
  bytes = round_up(std::max<int64_t>(bytes, 1), kWeightAlignment);
  if (bytes > room_) {
    // Room to spare must not be what breaks a memory limit.
    const int64_t wanted = std::clamp<int64_t>(4 * total_, 1 << 18, 64 << 20);
    const int64_t size = std::max(bytes, std::min(wanted, device_.budget().room() / 32));
    slab_ = device_.allocate_within_budget(size, "packed weights");
    next_ = slab_.get();
    room_ = size;
  }
  room_ -= bytes;
  total_ += bytes;
  return {slab_, std::exchange(next_, next_ + bytes)};
}

}  // namespace graven::runtime
