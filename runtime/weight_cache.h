#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/fork_guard.h"
#include "dnn/device.h"

namespace graven::runtime {

// Constants in the device's memory, as they are or packed. Shared between plans and threads.
//
// Those that one plan reads form a set. A run pins its sets. The others are dropped, least recently used
// first, when the memory limit needs their room or when they far outweigh what runs use. Their plans are then
// void.
class WeightCache {
  struct Entry;
  using Entries = std::vector<std::shared_ptr<const Entry>>;

 public:
  struct Set;
  using Pin = std::shared_ptr<Set>;
  using Handle = std::weak_ptr<Set>;

  // The weights of one kernel. It does not keep them alive.
  struct Prepared {
    std::vector<const void*>
        addresses;  // Per input: of a constant that the kernel reads as it is, else null.
    std::vector<std::weak_ptr<const Entry>> entries;
  };

  // Gathers the set of one plan.
  class Collector {
   public:
    // `earlier` may be the set of the plan before.
    Collector(WeightCache& cache, dnn::Stream& stream, const Handle& earlier = {})
        : cache_(cache), stream_(stream), earlier_(cache.pin(earlier)) {}

    // If so, the kernels of the plan before still have their weights, and need no `reuse` for now.
    bool has_earlier() const { return earlier_ != nullptr; }

    Prepared prepare(dnn::Kernel& kernel, const dnn::Problem& problem);
    // For a kernel that an earlier plan has prepared. False if its weights have been dropped since.
    [[nodiscard]] bool reuse(const Prepared& prepared);
    const void* unpacked(const Tensor& weight);
    // The earlier set, if it holds all that was gathered. Else `reuse_rest` must add what was left out.
    Pin finish(FunctionRef<void()> reuse_rest);

   private:
    class KernelWeights;
    const void* packed(const Tensor& weight, std::string_view layout, int64_t bytes,
                       dnn::Weights::Packer packer);
    std::shared_ptr<const std::byte> make_packed(const Tensor& weight, const std::string& form, int64_t bytes,
                                                 dnn::Weights::Packer packer);
    Buffer allocate(int64_t bytes);

    WeightCache& cache_;
    dnn::Stream& stream_;
    Pin earlier_;
    Entries entries_;
    // Weights are carved from a few large slabs, which can sit on huge pages.
    Buffer slab_;
    std::byte* next_ = nullptr;
    int64_t room_ = 0, total_ = 0;
  };

  // A weight that an earlier process has packed. Its bytes are read only if it is needed.
  struct Prepacked {
    Tensor bytes;
    // If set, they cannot be used where they lie, and this copies them. False if they are gone.
    std::function<bool(std::byte* target)> read_into;
  };

  explicit WeightCache(const dnn::Device& device) : device_(device) {}

  // As a Collector does, for a kernel that is in no plan. Its weights stay for as long as the cache.
  std::vector<const void*> prepare(dnn::Kernel& kernel, const dnn::Problem& problem, dnn::Stream& stream);

  // Null if the set has been dropped.
  Pin pin(const Handle& handle);
  // Drops sets until the device's budget has room for these bytes, or only pinned ones are left.
  void make_room(int64_t bytes);
  // How often that has not been enough.
  int64_t shortages() const { return shortages_; }
  void drop_unpinned();

  // What has been packed on the host, keyed by the weight's content and the layout.
  std::map<std::string, Tensor> packed_weights();
  // Takes one of those, before the cache is shared.
  void adopt(std::string key, Prepacked packed) { adopted_[std::move(key)] = std::move(packed); }

 private:
  Pin add_set(Entries entries);
  // The caller of these holds the mutex.
  void drop_for(int64_t bytes);
  bool drop_least_recent();
  int64_t bytes_in_sets(bool only_pinned) const;

  const dnn::Device& device_;
  std::map<std::string, Prepacked> adopted_;
  std::atomic<int64_t> clock_ = 0, shortages_ = 0;

  ForkSafeMutex mutex_;
  std::map<std::pair<const Storage*, std::string>, std::weak_ptr<const Entry>> entries_;
  std::vector<Pin> sets_;  // Any further owner of a set pins it.
  std::vector<Pin> lasting_pins_;
  int64_t most_pinned_bytes_ = 0;
};

}  // namespace graven::runtime
