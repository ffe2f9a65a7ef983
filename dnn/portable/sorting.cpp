#include <algorithm>
#include <bit>

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList sort_rows(const Problem& problem) {
  constexpr int64_t kLongestChunk = 32;
  const int64_t rows = problem.inputs[0].shape[0];
  const int64_t width = problem.inputs[0].shape[1];
  const int merges = std::max<int>(1, std::bit_width(static_cast<uint64_t>(rows - 1)));
  LaunchList list{.workspace_bytes = rows * int64_t{sizeof(int64_t)}};
  for (int merge = 0; merge < merges; ++merge) {
    const int64_t run = int64_t{1} << merge;
    const int64_t chunk = std::min(2 * run, kLongestChunk);
    const bool writes_output = (merges - merge) % 2 == 1;
    list.launches.push_back(
        {MergeRuns{rows, width, run, chunk, writes_output}, ceil_div(rows, chunk), 40 * chunk});
  }
  list.launches.push_back({MarkNewRows{width}, rows, 30});
  return list;
}

}  // namespace

Rows sorting_rows() {
  return {{"SortRows", sort_rows}};
}

}  // namespace graven::dnn::portable
