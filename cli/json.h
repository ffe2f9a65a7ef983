#pragma once

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace graven::cli {

using Json = nlohmann::ordered_json;

// A name in a model need not be valid UTF-8.
inline std::string to_text(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

inline void print_json(const Json& json) {
  fmt::print("{}", to_text(json));
}

}  // namespace graven::cli
