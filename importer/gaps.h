#pragma once

#include <string>
#include <unordered_map>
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
      add({printable(subject + error.what()), printable(where), 1});
    }
  }

  void merge(const Gaps& others) {
    for (const Gap& gap : others.gaps_) add(gap);
  }

  bool empty() const { return gaps_.empty(); }

  // A line each.
  std::string report() const {
    return join(gaps_, "\n", [](const Gap& gap) {
      return fmt::format("{} ({}{})", gap.cause,
                         gap.count > 1 ? fmt::format("{} times, first at ", gap.count) : "at ", gap.first);
    });
  }

 private:
  struct Gap {
    std::string cause, first;
    int count = 0;
  };

  void add(const Gap& gap) {
    const auto [position, is_new] = positions_.try_emplace(gap.cause, gaps_.size());
    if (is_new) gaps_.push_back({gap.cause, gap.first});
    gaps_[position->second].count += gap.count;
  }

  std::vector<Gap> gaps_;
  std::unordered_map<std::string, size_t> positions_;  // By cause.
};

}  // namespace graven::importer
