#include "graph/operator.h"

namespace graven {

void require_valid(const TensorType& type) {
  require(type.rank() <= kMaxRank, "rank {} exceeds the limit of {}", type.rank(), kMaxRank);
  Shape fixed;
  for (Dim dim : type.shape) {
    require(dim.highest() >= 0, "the result {} has a negative extent", type);
    fixed.push_back(dim.is_constant() ? dim.value() : 1);
  }
  element_count(fixed);
}

std::vector<int> InputCounts::listed() const {
  std::vector<int> counts;
  for (int count = 0; count < 32; ++count) {
    if ((listed_ >> count & 1) != 0) counts.push_back(count);
  }
  return counts;
}

std::string to_string(InputCounts counts) {
  std::vector<int> listed = counts.listed();
  if (counts.open_ended()) return join(listed) + " or more";
  const int last = listed.back();
  listed.pop_back();
  return listed.empty() ? std::to_string(last) : fmt::format("{} or {}", join(listed), last);
}

}  // namespace graven
