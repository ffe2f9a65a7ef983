#include "base/fork_guard.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace graven {
namespace {

// A thread passes it on the way into its outermost guard. Holding it keeps the others out.
std::mutex gate;
std::atomic<int> guarded_threads = 0;
thread_local int own_guards = 0;
thread_local int own_closings = 0;
int forks = 0;

void enter() {
  if (own_guards++ > 0) return;
  std::unique_lock passing(gate, std::defer_lock);
  if (own_closings == 0) passing.lock();
  ++guarded_threads;
}

void leave() {
  if (--own_guards == 0) --guarded_threads;
}

void close_gate() {
  if (own_closings++ == 0) gate.lock();
  const int own_share = own_guards > 0 ? 1 : 0;
  while (guarded_threads > own_share) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void open_gate() {
  if (--own_closings == 0) gate.unlock();
}

void open_gate_in_child() {
  ++forks;
  open_gate();
}

[[maybe_unused]] const int registration = pthread_atfork(close_gate, open_gate, open_gate_in_child);

}  // namespace

ForkGuard::ForkGuard() {
  enter();
}

ForkGuard::~ForkGuard() {
  leave();
}

void ForkSafeMutex::lock() {
  enter();
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  leave();
}

int fork_depth() {
  return forks;
}

void halt_guarded_threads() {
  close_gate();
}

}  // namespace graven
