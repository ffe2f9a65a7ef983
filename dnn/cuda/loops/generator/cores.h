#pragma once

#include <condition_variable>
#include <mutex>

namespace graven::dnn::cuda {

// A lock that so many threads may hold at once. The std::counting_semaphore of libstdc++ can leave a thread
// asleep for ever (GCC bug 104928).
class Cores {
 public:
  explicit Cores(unsigned count) : idle_(count) {}

  void lock() {
    std::unique_lock guard(mutex_);
    has_idle_.wait(guard, [&] { return idle_ > 0; });
    --idle_;
  }

  void unlock() {
    const std::scoped_lock guard(mutex_);
    ++idle_;
    has_idle_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_idle_;
  unsigned idle_;
};

}  // namespace graven::dnn::cuda
