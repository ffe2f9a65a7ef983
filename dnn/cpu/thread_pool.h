#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "dnn/range.h"

namespace graven::dnn::cpu {

// Part `index` of `parts` nearly equal parts of [0, count), each but the last a multiple of `unit`.
Range part_of(int64_t count, int64_t parts, int64_t index, int64_t unit = 1);

// The caller is thread 0. Idle workers spin for a moment, so that the next node finds them awake, then sleep.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int64_t index, int thread)>;

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  // Runs task(0) to task(count - 1). Each thread starts on a contiguous share, so that it meets the data that
  // it wrote in the node before, and then helps the others. An exception from a task is thrown again here.
  void for_each(int64_t count, Task task);

  // Cuts [0, count) into ranges that are worth a hand-off, given the rough cycles that one item takes.
  void for_ranges(int64_t count, int64_t item_cost, FunctionRef<void(Range, int thread)> task);

 private:
  // Its thread takes tasks from the front and the others from the back, so that each keeps to neighbours.
  struct alignas(128) Share {
    std::atomic<int64_t> untaken;
    int64_t front;
    std::atomic<int64_t> back;
  };

  void start_workers();
  void forget_workers_of_parent();
  void work(int thread);
  void drain(int thread) noexcept;

  const int threads_;
  std::vector<std::thread> workers_;
  int fork_depth_ = 0;  // Of the process that started them.
  std::unique_ptr<Share[]> shares_;
  const Task* task_ = nullptr;
  std::exception_ptr failure_;
  std::atomic_flag failed_;
  // Odd while a job is open. The caller never waits for a worker that has not entered the job.
  alignas(128) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(128) std::atomic<int> entered_ = 0;
};

}  // namespace graven::dnn::cpu
