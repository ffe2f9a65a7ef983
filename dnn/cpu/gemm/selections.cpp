#include "dnn/cpu/gemm/selections.h"

#include <algorithm>
#include <numeric>

#include "dnn/portable/host.h"

namespace graven::dnn::cpu {

Selections::Selections(const Problem& problem, int64_t groups, int64_t most_per_block,
                       WorkspaceLayout& workspace)
    : input_(problem.inputs.size() - 1),
      dtype_(problem.inputs[input_].dtype),
      count_(problem.inputs[input_].count()),
      per_row_(problem.inputs[input_].shape[1]),
      groups_(groups),
      most_per_block_(most_per_block),
      places_(workspace.add<int64_t>(groups + 1)),
      order_(workspace.add<int64_t>(count_)),
      blocks_(workspace.add<Block>(count_)) {}

// A counting sort.
std::span<const Selections::Block> Selections::sort(const Call& call) const {
  const auto group_of = [&](int64_t selection) {
    const auto group = load_element<int64_t>(call.inputs[input_], dtype_, selection);
    if (group < 0 || group >= groups_) portable::refuse_index(group, groups_);
    return group;
  };
  int64_t* places = places_.in(call);
  std::fill_n(places, groups_ + 1, 0);
  for (int64_t selection = 0; selection < count_; ++selection) ++places[group_of(selection) + 1];
  std::partial_sum(places, places + groups_ + 1, places);

  size_t blocks = 0;
  for (int64_t group = 0; group < groups_; ++group) {
    for (int64_t first = places[group]; first < places[group + 1]; first += most_per_block_)
      blocks_.in(call)[blocks++] = {group, {first, std::min(first + most_per_block_, places[group + 1])}};
  }
  for (int64_t selection = 0; selection < count_; ++selection)
    order_.in(call)[places[group_of(selection)]++] = selection;
  return {blocks_.in(call), blocks};
}

}  // namespace graven::dnn::cpu
