#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include "base/fork_guard.h"
#include "base/policy.h"
#include "base/shape.h"

namespace graven::runtime {

// The winners of earlier timings on one device, by problem and policy. Thread-safe.
class TuningRecords {
 public:
  static std::string key_of(const std::string& problem_key, const ExecutionPolicy& policy);

  // With a policy that would not time anything itself, the record of a neighbouring size serves too.
  std::optional<std::string> find(const std::string& key, const ExecutionPolicy& policy) const;
  void insert(const std::string& key, std::string_view winner);
  std::map<std::string, std::string> entries() const;

 private:
  struct Sized {
    Shape extents;
    std::string key;
  };

  std::optional<std::string> find_nearest(const std::string& key) const;

  mutable ForkSafeMutex mutex_;
  std::map<std::string, std::string> entries_;
  std::map<std::string, std::vector<Sized>> by_form_;  // By the key without its extents.
};

}  // namespace graven::runtime
