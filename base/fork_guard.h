#pragma once

#include <mutex>

namespace graven {

// While one lives, fork() in another thread waits. A child has only the thread that forked, so it could never
// take a lock that another one held, or read a static variable that another one was initialising.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// A mutex that a forked child never finds locked.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// Greater in a forked child than in its parent.
int fork_depth();

// Waits for the guards of other threads to end, and stops those threads at their next one. For a process that
// exits while they run: static variables are about to be destroyed.
void halt_guarded_threads();

}  // namespace graven
