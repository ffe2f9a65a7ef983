#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "dnn/device.h"

namespace graven::runtime {

// Constants in the device's memory, as they are or packed. Shared between plans and threads.
class WeightCache {
 public:
  explicit WeightCache(const dnn::Device& device) : device_(device) {}

  // Prepares the kernel. Per input, gives the address of a constant that the kernel reads as it is, else
  // null.
  std::vector<const void*> prepare(dnn::Kernel& kernel, const dnn::Problem& problem, dnn::Stream& stream);

  const void* unpacked(const Tensor& weight, dnn::Stream& stream);

  // What has been packed on the host, keyed by the weight's content and the layout.
  std::map<std::string, Tensor> packed_weights();
  // Takes one of those from an earlier process, to use where it lies. Its bytes are read only if it is
  // needed.
  void adopt(std::string key, Tensor packed) { adopted_[std::move(key)] = std::move(packed); }

 private:
  class KernelWeights;
  const void* packed(const Tensor& weight, std::string_view layout, int64_t bytes,
                     dnn::Weights::Packer packer, dnn::Stream& stream);
  Buffer allocate(int64_t bytes);

  struct Entry {
    Tensor weight;  // Keeps the storage, whose address is part of the key, alive.
    std::shared_ptr<const std::byte> data;
    int64_t bytes;
  };

  const dnn::Device& device_;
  std::mutex mutex_;
  std::map<std::pair<const Storage*, std::string>, Entry> entries_;
  std::map<std::string, Tensor> adopted_;
  // Weights are carved from a few large slabs, which can sit on huge pages.
  Buffer slab_;
  std::byte* next_ = nullptr;
  int64_t room_ = 0, total_ = 0;
};

}  // namespace graven::runtime
