#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "schema/dtype.h"

// The headers of this folder are read by both nvcc and the host compiler, so they stay clear of fmt.
namespace graven::dnn::cuda {

using schema::DType;

// The widest access of one thread. Every tensor that a kernel sees is aligned to it.
inline constexpr int kVectorBytes = 16;
// Of the parts of a workspace that a library sees.
inline constexpr int kLibraryAlignment = 256;

struct Hardware {
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that one block may ask for.
  // Compute capability 9.0 and code built for it: clusters, and launches that overlap the kernel before.
  bool has_clusters = false;
  // Whether three TF32 products on tensor cores take less time than one in float32.
  bool has_fast_tf32 = false;
  bool has_warpgroups = false;  // Hopper's matrix instructions, in code built for sm_90a.
};

// An index from data that was out of range. The extent is negative while there is none.
struct alignas(kVectorBytes) IndexFault {
  int64_t index = 0, extent = -1;
};

// Where kernels are launched.
struct Queue {
  cudaStream_t stream = nullptr;
  Hardware hardware;
  IndexFault* fault = nullptr;  // In host memory that the device can write.
  mutable bool walks_back = false;

  // Whether a kernel that can walk its tensors either way should start at their end. Such kernels alternate,
  // so each begins with what the one before has left in the cache.
  bool turn_around() const { return walks_back = !walks_back; }
};

// Throws an Error that names `action`, unless the status is success.
void check(cudaError_t status, const char* action);

// Sets the flags, by the code of this build that runs on the current device.
cudaError_t find_features(Hardware& hardware);

// Keeps the stream busy, so that the host can queue work ahead of it.
void stall(const Queue& queue, int microseconds);

}  // namespace graven::dnn::cuda
