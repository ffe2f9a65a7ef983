#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "dnn/algorithm.h"

namespace graven::dnn {

// An ordered queue of work, with whatever its kernels need to run.
class Stream {
 public:
  virtual ~Stream() = default;
  // Either side may be on the host or on the device.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void synchronize() = 0;
  // The seconds that the work queued by `enqueue` takes.
  virtual double time(FunctionRef<void()> enqueue) = 0;
};

// Immutable, and shared between threads.
class Device {
 public:
  virtual ~Device() = default;
  // Everything that timings depend on: hardware, library versions, thread count.
  virtual std::string identity() const = 0;
  // Whether kernels read the host's memory.
  virtual bool is_host() const = 0;
  virtual Buffer allocate(int64_t bytes) const = 0;
  virtual std::unique_ptr<Stream> make_stream() const = 0;
  virtual const Algorithms& algorithms() const = 0;
};

using DevicePtr = std::shared_ptr<const Device>;

struct DeviceOptions {
  std::string name = "cpu";  // Or "reference": the CPU with the plain loops alone.
  int threads = 0;           // 0: one per core that the process may use.
};

DevicePtr open_device(const DeviceOptions& options);

}  // namespace graven::dnn
