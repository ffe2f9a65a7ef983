#include "dnn/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "base/fork_guard.h"
#include "base/shape.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

constexpr std::chrono::microseconds kSpinTime{500};
constexpr int64_t kCyclesWorthHandOff = 6000;
constexpr int64_t kRangesPerThread = 8;

// False if the time ran out first.
template <class Condition>
bool spin_until(Condition done) {
  for (auto deadline = std::chrono::steady_clock::time_point::max();;) {
    for (int spin = 0; spin < 64; ++spin) {
      if (done()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (now > deadline) return false;
    deadline = std::min(deadline, now + kSpinTime);
  }
}

}  // namespace

Range part_of(int64_t count, int64_t parts, int64_t index, int64_t unit) {
  if (parts == 1) return {0, count};  // Spares three divisions, which kernels would pay for each line.
  const int64_t units = ceil_div(count, unit);
  const auto boundary = [&](int64_t part) { return std::min(count, ceil_div(units * part, parts) * unit); };
  return {boundary(index), boundary(index + 1)};
}

ThreadPool::ThreadPool(int threads) : threads_(threads), shares_(std::make_unique<Share[]>(threads)) {}

ThreadPool::~ThreadPool() {
  forget_workers_of_parent();
  stopping_ = true;
  epoch_ += 2;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// A forked child lacks them, so their handles can be neither joined nor destroyed.
void ThreadPool::forget_workers_of_parent() {
  if (fork_depth_ == fork_depth()) return;
  fork_depth_ = fork_depth();
  for (std::thread& worker : workers_) std::construct_at(&worker);
  workers_.clear();
  entered_ = 0;
}

// On first use, so that a model too small to split never pays for threads.
void ThreadPool::start_workers() {
  forget_workers_of_parent();
  while (std::ssize(workers_) + 1 < threads_) {
    workers_.emplace_back(&ThreadPool::work, this, static_cast<int>(workers_.size()) + 1);
  }
}

void ThreadPool::work(int thread) {
  for (uint32_t seen = 0; !stopping_;) {
    if (!spin_until([&] { return epoch_.load(std::memory_order_relaxed) != seen; })) epoch_.wait(seen);
    seen = epoch_;
    if (seen % 2 == 0) continue;
    ++entered_;
    if (epoch_ == seen) drain(thread);
    --entered_;
  }
}

void ThreadPool::drain(int thread) noexcept {
  try {
    for (int offset = 0; offset < threads_; ++offset) {
      Share& share = shares_[(thread + offset) % threads_];
      while (share.untaken.load(std::memory_order_relaxed) > 0 &&
             share.untaken.fetch_sub(1, std::memory_order_relaxed) > 0) {
        (*task_)(offset == 0 ? share.front++ : share.back.fetch_sub(1, std::memory_order_relaxed), thread);
      }
    }
  } catch (...) {
    if (!failed_.test_and_set()) failure_ = std::current_exception();
  }
}

void ThreadPool::for_each(int64_t count, Task task) {
  if (threads_ == 1 || count <= 1) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  start_workers();
  task_ = &task;
  for (int thread = 0; thread < threads_; ++thread) {
    const Range range = part_of(count, threads_, thread);
    shares_[thread].untaken.store(range.size(), std::memory_order_relaxed);
    shares_[thread].front = range.begin;
    shares_[thread].back.store(range.end - 1, std::memory_order_relaxed);
  }
  ++epoch_;
  epoch_.notify_all();
  drain(0);
  ++epoch_;
  while (!spin_until([&] { return entered_ == 0; })) std::this_thread::yield();
  if (failure_) {
    failed_.clear();
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::for_ranges(int64_t count, int64_t item_cost, FunctionRef<void(Range, int thread)> task) {
  const int64_t most = threads_ == 1 ? 1 : threads_ * kRangesPerThread;
  const int64_t items_worth_hand_off = ceil_div(kCyclesWorthHandOff, std::max<int64_t>(item_cost, 1));
  const int64_t parts = std::min(count, std::clamp<int64_t>(count / items_worth_hand_off, 1, most));
  for_each(parts, [&](int64_t index, int thread) { task(part_of(count, parts, index), thread); });
}

}  // namespace graven::dnn::cpu
