#include "runtime/weight_cache.h"

#include <algorithm>
#include <set>

namespace graven::runtime {
namespace {

// Without a memory limit, the cache holds this many times the most that runs have used at once, so that a few
// shapes with different layouts can alternate without packing again.
constexpr int64_t kHeldPerPinnedByte = 3;
constexpr int64_t kLeastHeldBytes = 16 << 20;

std::string lasting_key(const Tensor& weight, const std::string& form) {
  return fmt::format("{:016x} {}", weight.storage()->fingerprint(weight.desc().bytes()), form);
}

bool is_pinned(const WeightCache::Pin& set) {
  return set.use_count() > 1;
}

}  // namespace

struct WeightCache::Entry {
  Tensor weight;  // Keeps the storage, whose address is part of the key, alive.
  std::shared_ptr<const std::byte> data;
  int64_t bytes;
};

struct WeightCache::Set {
  Entries entries;  // Sorted.
  std::atomic<int64_t> last_use = 0;
};

class WeightCache::Collector::KernelWeights final : public dnn::Weights {
 public:
  KernelWeights(Collector& collector, const dnn::Problem& problem)
      : was_packed(problem.inputs.size()), collector_(collector), problem_(problem) {}

  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    was_packed[input] = true;
    return collector_.packed(problem_.constants[input], layout, bytes, packer);
  }

  std::vector<bool> was_packed;

 private:
  Collector& collector_;
  const dnn::Problem& problem_;
};

WeightCache::Prepared WeightCache::Collector::prepare(dnn::Kernel& kernel, const dnn::Problem& problem) {
  const auto earlier_entries = std::ssize(entries_);
  KernelWeights weights(*this, problem);
  kernel.prepare(weights, stream_);
  std::vector<const void*> addresses(problem.inputs.size());
  for (size_t input = 0; input < addresses.size(); ++input) {
    if (problem.is_constant(input) && !weights.was_packed[input])
      addresses[input] = unpacked(problem.constants[input]);
  }
  return {std::move(addresses), {entries_.begin() + earlier_entries, entries_.end()}};
}

bool WeightCache::Collector::reuse(const Prepared& prepared) {
  const size_t earlier_entries = entries_.size();
  for (const std::weak_ptr<const Entry>& entry : prepared.entries) {
    if (entries_.emplace_back(entry.lock())) continue;
    entries_.resize(earlier_entries);
    return false;
  }
  return true;
}

WeightCache::Pin WeightCache::Collector::finish(FunctionRef<void()> reuse_rest) {
  if (earlier_) {
    const auto is_held = [&](const auto& entry) {
      return std::ranges::binary_search(earlier_->entries, entry);
    };
    if (std::ranges::all_of(entries_, is_held)) return std::move(earlier_);
    reuse_rest();
    earlier_ = nullptr;
  }
  return cache_.add_set(std::move(entries_));
}

const void* WeightCache::Collector::unpacked(const Tensor& weight) {
  if (cache_.device_.is_host()) return weight.data();
  const auto copy = [&](const void*, void* to) {
    std::ranges::copy(weight.bytes(), static_cast<std::byte*>(to));
  };
  return packed(weight, "", weight.desc().bytes(), copy);
}

const void* WeightCache::Collector::packed(const Tensor& weight, std::string_view layout, int64_t bytes,
                                           dnn::Weights::Packer packer) {
  const std::string form = fmt::format("{} {}", weight.desc(), layout);
  const std::lock_guard lock(cache_.mutex_);
  std::weak_ptr<const Entry>& known = cache_.entries_[{weight.storage().get(), form}];
  std::shared_ptr<const Entry> entry = known.lock();
  if (!entry) {
    entry = std::make_shared<Entry>(Entry{weight, make_packed(weight, form, bytes, packer), bytes});
    known = entry;
  }
  entries_.push_back(entry);
  return entry->data.get();
}

std::shared_ptr<const std::byte> WeightCache::Collector::make_packed(const Tensor& weight,
                                                                     const std::string& form, int64_t bytes,
                                                                     dnn::Weights::Packer packer) {
  const auto& adopted = cache_.adopted_;
  const auto found = adopted.empty() ? adopted.end() : adopted.find(lasting_key(weight, form));
  const Prepacked* stored =
      found != adopted.end() && found->second.bytes.count() == bytes ? &found->second : nullptr;
  if (stored != nullptr && !stored->read_into) return {stored->bytes.storage(), stored->bytes.data()};

  Buffer target = allocate(bytes);
  if (stored != nullptr && stored->read_into(target.get())) return target;
  if (cache_.device_.is_host()) {
    packer(weight.data(), target.get());
  } else {
    const Buffer staging = allocate_host(bytes);
    packer(weight.data(), staging.get());
    stream_.copy(target.get(), staging.get(), bytes);
    stream_.synchronize();
  }
  weight.storage()->release_pages();
  return target;
}

Buffer WeightCache::Collector::allocate(int64_t bytes) {
  constexpr int64_t kWeightAlignment = 256;  // What GPU libraries ask for.
  const dnn::Device& device = cache_.device_;
  bytes = round_up(std::max<int64_t>(bytes, 1), kWeightAlignment);
  if (bytes > room_) {
    device.budget().require_within_limit(bytes, "packed weights");
    cache_.drop_for(bytes);
    // Room to spare must not be what breaks a memory limit.
    const int64_t wanted = std::clamp<int64_t>(4 * total_, 1 << 18, 64 << 20);
    const int64_t size = std::max(bytes, std::min(wanted, device.budget().room() / 32));
    slab_ = device.allocate_within_budget(size, "packed weights");
    next_ = slab_.get();
    room_ = size;
  }
  room_ -= bytes;
  total_ += bytes;
  return {slab_, std::exchange(next_, next_ + bytes)};
}

std::vector<const void*> WeightCache::prepare(dnn::Kernel& kernel, const dnn::Problem& problem,
                                              dnn::Stream& stream) {
  Collector collector(*this, stream);
  std::vector<const void*> addresses = collector.prepare(kernel, problem).addresses;
  Pin set = collector.finish([] {});
  const std::lock_guard lock(mutex_);
  lasting_pins_.push_back(std::move(set));
  return addresses;
}

// Most shapes share their layouts, and so their set.
WeightCache::Pin WeightCache::add_set(Entries entries) {
  std::ranges::sort(entries);
  entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find(sets_, entries, &Set::entries);
  if (known != sets_.end()) return pin(*known);

  sets_.push_back(std::make_shared<Set>());
  Pin set = pin(sets_.back());
  set->entries = std::move(entries);
  most_pinned_bytes_ = std::max(most_pinned_bytes_, bytes_in_sets(/*only_pinned=*/true));
  const int64_t allowed = std::max(kLeastHeldBytes, kHeldPerPinnedByte * most_pinned_bytes_);
  while (bytes_in_sets(/*only_pinned=*/false) > allowed) {
    if (!drop_least_recent()) break;
  }
  return set;
}

WeightCache::Pin WeightCache::pin(const Handle& handle) {
  Pin set = handle.lock();
  if (set) set->last_use = ++clock_;
  return set;
}

int64_t WeightCache::bytes_in_sets(bool only_pinned) const {
  std::set<const Entry*> counted;
  int64_t bytes = 0;
  for (const Pin& set : sets_) {
    if (only_pinned && !is_pinned(set)) continue;
    for (const auto& entry : set->entries) {
      if (counted.insert(entry.get()).second) bytes += entry->bytes;
    }
  }
  return bytes;
}

bool WeightCache::drop_least_recent() {
  auto oldest = sets_.end();
  for (auto set = sets_.begin(); set != sets_.end(); ++set) {
    if (is_pinned(*set) || (*set)->entries.empty()) continue;
    if (oldest == sets_.end() || (*set)->last_use < (*oldest)->last_use) oldest = set;
  }
  if (oldest == sets_.end()) return false;
  sets_.erase(oldest);
  return true;
}

void WeightCache::drop_for(int64_t bytes) {
  while (device_.budget().room() < bytes) {
    if (drop_least_recent()) continue;
    ++shortages_;
    return;
  }
}

void WeightCache::make_room(int64_t bytes) {
  if (device_.budget().room() >= bytes) return;  // Without waiting for a thread that packs.
  const std::lock_guard lock(mutex_);
  drop_for(bytes);
}

void WeightCache::drop_unpinned() {
  const std::lock_guard lock(mutex_);
  std::erase_if(sets_, [](const Pin& set) { return !is_pinned(set); });
}

std::map<std::string, Tensor> WeightCache::packed_weights() {
  std::map<std::string, Tensor> weights;
  if (!device_.is_host()) return weights;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, known] : entries_) {
    if (const auto entry = known.lock())
      weights[lasting_key(entry->weight, key.second)] = {{DType::UInt8, {entry->bytes}}, entry->data};
  }
  return weights;
}

}  // namespace graven::runtime
