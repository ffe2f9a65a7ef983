#include "graph/operator.h"

namespace graven {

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
