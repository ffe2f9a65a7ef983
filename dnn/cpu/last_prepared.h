#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace graven::dnn::cpu {

// What each thread last prepared, so that it can skip that for a task which needs the same.
class LastPrepared {
 public:
  explicit LastPrepared(int threads) : slots_(threads) {}
  void forget(int thread) { slots_[thread] = {}; }
  void forget_all() { std::ranges::fill(slots_, Slot()); }
  // Whether the thread already has `key`. Either way, it does from here on.
  bool repeats(int thread, int64_t key) { return std::exchange(slots_[thread].key, key) == key; }

 private:
  struct alignas(128) Slot {
    int64_t key = -1;
  };
  std::vector<Slot> slots_;
};

}  // namespace graven::dnn::cpu
