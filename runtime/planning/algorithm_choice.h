#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/fork_guard.h"
#include "base/policy.h"
#include "dnn/device.h"

namespace graven::runtime {

// The winners of earlier timings on one device: from problem and policy to algorithm name. Thread-safe.
class AlgorithmCache {
 public:
  std::optional<std::string> find(const std::string& key) const;
  void insert(const std::string& key, std::string_view algorithm);
  std::map<std::string, std::string> entries() const;

 private:
  mutable ForkSafeMutex mutex_;
  std::map<std::string, std::string> entries_;
};

struct Choice {
  const dnn::Algorithm* algorithm = nullptr;
  dnn::KernelPtr kernel;  // Not yet prepared.
};

// Picks among the algorithms of the problem's device. Only Profile without Heuristic times anything.
Choice choose_algorithm(const dnn::Problem& problem, const ExecutionPolicy& policy, AlgorithmCache& cache,
                        dnn::Stream& stream);

}  // namespace graven::runtime
