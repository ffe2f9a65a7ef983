#include "dnn/cuda/device.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cuda {
namespace {

// How many elements one thread of the portable kernel would go through. 0 if it has no rival.
struct SerialLength {
  int64_t operator()(const portable::TopK& top) const { return top.x.extent; }
  int64_t operator()(const portable::Cumulative& sum) const { return sum.x.extent; }
  int64_t operator()(const portable::Scatter& scatter) const { return scatter.runs.tuples; }
  int64_t operator()(const portable::ScatterElements& scatter) const { return scatter.indices.extent; }
  int64_t operator()(const auto& /*other*/) const { return 0; }
};

}  // namespace

Preference select_parallel(const Problem& problem) {
  static const Algorithms rows = parallel_algorithms();
  if (std::ranges::count(rows, problem.op, &Algorithm::op) == 0) return {};
  const GpuProfile& profile = profile_of(problem);
  const portable::Launch launch = portable::launches_for(problem).launches.back();
  const int64_t length = std::visit(SerialLength(), launch.functor);
  const int64_t lines_each = launch.items / profile.hardware.multiprocessors;
  if (length == 0) return {};
  if (std::holds_alternative<portable::TopK>(launch.functor)) {
    const bool has_few_long_lines = lines_each == 0 && length > profile.serial.longest_for_passes;
    return has_few_long_lines ? Preference{"parts", "sorted"} : Preference{"passes"};
  }
  const bool suits_threads = length <= profile.serial.longest || lines_each >= profile.serial.least_lines;
  return suits_threads ? Preference{"portable"} : Preference();
}

}  // namespace graven::dnn::cuda
