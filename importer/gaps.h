#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace graven::importer {

// What could not be imported, with equal causes counted together.
class Gaps {
 public:
  // An Error that leaves `action` is recorded, with `subject` in front of its message.
  template <class Action>
  void attempt(const std::string& subject, const std::string& where, Action action) {
    try {
      action();
    } catch (const Error& error) {
      const std::string cause = subject + error.what();
      const auto known = std::ranges::find(gaps_, cause, &Gap::cause);
      ++(known == gaps_.end() ? gaps_.emplace_back(Gap{cause, where}) : *known).count;
    }
  }

  bool empty() const { return gaps_.empty(); }

  // A line each.
  std::string report() const {
    return join(gaps_, "\n", [](const Gap& gap) {
      return fmt::format("  {} ({}{})", gap.cause,
                         gap.count > 1 ? fmt::format("{} times, first at ", gap.count) : "at ", gap.first);
    });
  }

 private:
  struct Gap {
    std::string cause, first;
    int count = 0;
  };
  std::vector<Gap> gaps_;
};

}  // namespace graven::importer
