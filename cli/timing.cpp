#include "cli/timing.h"

#include <algorithm>
#include <chrono>

namespace graven::cli {

double milliseconds(FunctionRef<void()> action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> repeat_for(double seconds, FunctionRef<void()> get_ready, FunctionRef<void()> action) {
  constexpr size_t kLeastRuns = 3;
  std::vector<double> times;
  for (double spent = 0; spent < seconds * 1e3 || times.size() < kLeastRuns; spent += times.back()) {
    spent += milliseconds(get_ready);
    times.push_back(milliseconds(action));
  }
  return times;
}

double quantile(std::vector<double> values, double share) {
  const auto position = values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, position);
  return *position;
}

}  // namespace graven::cli
