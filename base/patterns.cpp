#include "base/patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace graven {
namespace {

std::set<std::string_view> letter_pairs(std::string_view text) {
  std::set<std::string_view> pairs;
  for (size_t start = 0; start + 1 < text.size(); ++start) pairs.insert(text.substr(start, 2));
  return pairs;
}

// The Jaccard index.
double likeness(const std::set<std::string_view>& a, const std::set<std::string_view>& b) {
  const auto shared = std::ranges::count_if(a, [&](std::string_view pair) { return b.contains(pair); });
  return shared == 0 ? 0 : static_cast<double>(shared) / static_cast<double>(a.size() + b.size() - shared);
}

}  // namespace

std::vector<std::string> matching(const std::vector<std::string>& names,
                                  const std::vector<std::string>& patterns, std::string_view kind) {
  std::vector<bool> is_chosen(names.size());
  for (const std::string& pattern : patterns) {
    bool matches_any = false;
    for (size_t index = 0; index < names.size(); ++index) {
      if (names[index] != pattern && fnmatch(pattern.c_str(), names[index].c_str(), 0) != 0) continue;
      is_chosen[index] = true;
      matches_any = true;
    }
    if (!matches_any) fail("'{}' matches no {}; {}", pattern, kind, most_alike(names, pattern));
  }
  std::vector<std::string> chosen;
  for (size_t index = 0; index < names.size(); ++index) {
    if (is_chosen[index]) chosen.push_back(names[index]);
  }
  return chosen;
}

std::string most_alike(const std::vector<std::string>& names, std::string_view wanted) {
  constexpr size_t kShown = 5;
  if (names.empty()) return "there are none";
  const std::set<std::string_view> wanted_pairs = letter_pairs(wanted);
  std::set<std::pair<double, std::string_view>> ranked;
  for (const std::string& name : names) ranked.emplace(-likeness(wanted_pairs, letter_pairs(name)), name);
  const bool are_all = ranked.size() <= kShown;
  if (!are_all) ranked.erase(std::next(ranked.begin(), kShown), ranked.end());
  return fmt::format("{} {}", are_all ? "there are" : "the closest are",
                     join(ranked, ", ", [](const auto& each) { return fmt::format("'{}'", each.second); }));
}

}  // namespace graven
