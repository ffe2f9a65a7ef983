#include "runtime/planning/tuning_records.h"
#include <charconv>
#include <cmath>

namespace graven::runtime {
namespace {

// No extent of a neighbour is larger or smaller by more than this factor.
constexpr double kMostRatio = 1.5;

struct SplitKey {
  std::string form;
  Shape extents;
};

// Takes out the numbers in brackets, except the shapes of constants, which are written "const float32[8, 3]".
SplitKey split(std::string_view key) {
  SplitKey parts;
  bool is_in_extents = false;
  for (size_t at = 0; at < key.size();) {
    if (key[at] == '[') is_in_extents = !key.substr(0, key.rfind(' ', at)).ends_with(" const");
    if (key[at] == ']') is_in_extents = false;
    int64_t extent = 0;
    const auto [rest, error] = std::from_chars(key.data() + at, key.data() + key.size(), extent);
    if (is_in_extents && error == std::errc() && extent > 0) {
      parts.form += '#';
      parts.extents.push_back(extent);
      at = rest - key.data();
    } else {
      parts.form += key[at++];
    }
  }
  return parts;
}

// Infinite unless they are neighbours.
double distance(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return INFINITY;
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double ratio =
        static_cast<double>(std::max(a[i], b[i])) / static_cast<double>(std::min(a[i], b[i]));
    if (ratio > kMostRatio) return INFINITY;
    sum += std::log(ratio);
  }
  return sum;
}

}  // namespace

std::string TuningRecords::key_of(const std::string& problem_key, const ExecutionPolicy& policy) {
  return fmt::format("{} {} {:x}", problem_key, has(policy, Strategy::Reproducible) ? 'r' : '-',
                     policy.workspace_limit);
}

std::optional<std::string> TuningRecords::find(const std::string& key, const ExecutionPolicy& policy) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  return has(policy, Strategy::Heuristic) ? find_nearest(key) : std::nullopt;
}

std::optional<std::string> TuningRecords::find_nearest(const std::string& key) const {
  const auto [form, extents] = split(key);
  const auto alike = by_form_.find(form);
  if (alike == by_form_.end()) return std::nullopt;
  std::optional<std::string> winner;
  double least = INFINITY;
  for (const Sized& record : alike->second) {
    const double apart = distance(extents, record.extents);
    if (apart >= least) continue;
    least = apart;
    winner = entries_.at(record.key);
  }
  return winner;
}

void TuningRecords::insert(const std::string& key, std::string_view winner) {
  SplitKey parts = split(key);
  const std::lock_guard lock(mutex_);
  const bool is_new = entries_.insert_or_assign(key, std::string(winner)).second;
  if (is_new) by_form_[parts.form].push_back({std::move(parts.extents), key});
}

std::map<std::string, std::string> TuningRecords::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

}  // namespace graven::runtime
