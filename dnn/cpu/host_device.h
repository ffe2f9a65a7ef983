#pragma once

#include "dnn/cpu/profile.h"
#include "dnn/cpu/thread_pool.h"
#include "dnn/device.h"

namespace graven::dnn::cpu {

// Work is done by the time that a call returns.
class HostStream final : public Stream {
 public:
  explicit HostStream(int threads) : pool(threads) {}
  void copy(void* to, const void* from, int64_t bytes) override;
  void synchronize() override {}
  double time(FunctionRef<void()> enqueue) override;

  ThreadPool pool;
};

class HostDevice final : public Device {
 public:
  HostDevice(std::string name, KernelTable kernels, CpuProfile profile)
      : Device(std::move(kernels)), name_(std::move(name)), profile_(std::move(profile)) {}

  std::string identity() const override;
  bool is_host() const override { return true; }
  Buffer allocate(int64_t bytes) const override { return allocate_host(bytes); }
  std::unique_ptr<Stream> make_stream() const override {
    return std::make_unique<HostStream>(profile_.threads);
  }
  const CpuProfile& profile() const { return profile_; }

 private:
  std::string name_;
  CpuProfile profile_;
};

inline ThreadPool& pool_of(Stream& stream) {
  return static_cast<HostStream&>(stream).pool;
}

inline const CpuProfile& profile_of(const Problem& problem) {
  return static_cast<const HostDevice*>(problem.device)->profile();
}

inline int threads_of(const Problem& problem) {
  return profile_of(problem).threads;
}

// Hands out aligned, disjoint parts of a kernel's workspace.
class WorkspaceLayout {
 public:
  template <class T>
  struct Part {
    int64_t offset = 0, thread_stride = 0;

    T* in(const Call& call, int thread = 0) const {
      return reinterpret_cast<T*>(static_cast<std::byte*>(call.workspace) + offset + thread * thread_stride);
    }
  };

  // `count` elements for each of `threads` threads.
  template <class T>
  Part<T> add(int64_t count, int threads = 1) {
    // A size beyond every limit stays one, and so rules the kernel out.
    const int64_t bytes = std::min(count, kMaxBytes) * int64_t{sizeof(T)};
    const Part<T> part{bytes_, round_up(bytes, kAlignment)};
    bytes_ = std::min(bytes_ + part.thread_stride * threads, 2 * kMaxBytes);
    return part;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace graven::dnn::cpu
