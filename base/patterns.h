#pragma once

#include <string>
#include <string_view>
#include <vector>

// Choosing among the names of a model.
namespace graven {

// Those that equal or match any of the patterns, which are the shell's: "layer4.*", "*.bias". Refuses a
// pattern that matches nothing. `kind` is what the names are of, as in "weight".
std::vector<std::string> matching(const std::vector<std::string>& names,
                                  const std::vector<std::string>& patterns, std::string_view kind);

// For a message about a name that is not among them, as in "the closest are 'a', 'b'".
std::string most_alike(const std::vector<std::string>& names, std::string_view wanted);

}  // namespace graven
