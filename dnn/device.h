#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "dnn/kernel_table.h"
#include "dnn/memory_budget.h"

namespace graven::dnn {

// Work that was queued once, with its addresses, and can be queued again at the cost of one launch.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

using RecordingPtr = std::unique_ptr<Recording>;

class Device;

// An ordered queue of work, with whatever its kernels need to run.
class Stream {
 public:
  virtual ~Stream() = default;
  // Either side may be on the host or on the device.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void synchronize() = 0;
  // The seconds that the work queued by `enqueue` takes.
  virtual double time(FunctionRef<void()> enqueue) = 0;

  // Kernels are prepared and run inside `work`, during which the stream's device is the thread's current one.
  virtual void enter(FunctionRef<void()> work) { work(); }
  // Notes what `enqueue` queues, without running it. Null on a device that has nothing to gain from that.
  // `outdated` may be null, or an earlier recording of the same kernels.
  virtual RecordingPtr record(FunctionRef<void()> /*enqueue*/, RecordingPtr /*outdated*/) { return nullptr; }
  // Inside `record`, notes the next piece of work. It waits only for the listed ones, which count from 0.
  virtual void record_piece(std::span<const size_t> /*after*/, FunctionRef<void()> enqueue) { enqueue(); }
  // Later work goes to a stream of the caller's, such as a cudaStream_t.
  virtual void borrow(void* /*native*/) { fail("this device has no streams; only a CUDA device takes one"); }
  // Waits, unless a borrowed stream orders the work for the caller and none of it can still fail.
  virtual void hand_over() { synchronize(); }

  // Starts every sequence of random numbers again, from this seed. Until then the seed is 0.
  void set_seed(uint64_t seed);
  // In the device's memory, for as long as the stream lives: the key of a sequence, then how often it has
  // been drawn from. Since a kernel counts there, a replayed recording draws new numbers too.
  uint64_t* generator(const Device& device, uint64_t sequence);

 private:
  void restart(uint64_t sequence, void* generator);

  uint64_t seed_ = 0;
  std::map<uint64_t, Buffer> generators_;
};

// Immutable but for its budget, and shared between threads.
class Device {
 public:
  explicit Device(KernelTable kernels) : kernels_(std::move(kernels)) {}
  virtual ~Device() = default;
  // Everything that timings depend on: hardware, library versions, thread count.
  virtual std::string identity() const = 0;
  // Whether kernels read the host's memory.
  virtual bool is_host() const = 0;
  // Whether kernels can use this memory where it is.
  virtual bool reaches(const void* /*data*/) const { return true; }
  virtual Buffer allocate(int64_t bytes) const = 0;
  virtual std::unique_ptr<Stream> make_stream() const = 0;

  const KernelTable& kernels() const { return kernels_; }
  const Algorithms& algorithms() const { return kernels_.algorithms; }
  MemoryBudget& budget() const { return *budget_; }
  // The buffer counts against the budget for as long as it lives.
  Buffer allocate_within_budget(int64_t bytes, std::string_view what) const;

 private:
  KernelTable kernels_;
  std::shared_ptr<MemoryBudget> budget_ = std::make_shared<MemoryBudget>();
};

using DevicePtr = std::shared_ptr<const Device>;

struct DeviceOptions {
  std::string name = "cpu";  // Or "cuda", "cuda:N", or "reference": the CPU with the plain loops alone.
  int threads = 0;           // 0: one per core that the process may use.
  bool tf32 = false;         // Lets a GPU round the float32 operands of GEMMs to 10 bits of mantissa.
  int64_t memory_limit = 0;  // In bytes, for a model and all its contexts. 0: what the machine has.
  Algorithms algorithms;     // The caller's own, which run on the CPU and come before Graven's.
  std::vector<std::string> disabled;  // Algorithms and fusion rules to leave out, by name.
};

// Changes with any edit to the CPU kernels, so that weights which another build has packed are never trusted.
std::string_view packer_fingerprint();

DevicePtr open_device(const DeviceOptions& options);

// The operators that the CUDA plug-in has kernels for. It needs no GPU, and is empty without the plug-in.
std::vector<std::string_view> cuda_operators();

}  // namespace graven::dnn
