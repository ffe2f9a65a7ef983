#pragma once

#include "graph/graph.h"

namespace graven::cli {

// What a decoder's input is, by the name that exporters give it.
enum class Meaning : uint8_t { Other, Tokens, Positions, Mask, OtherMask, HasPast };

inline Meaning meaning_of(Var input) {
  std::string_view name = input.node->name();
  if (name.starts_with("decoder_")) name.remove_prefix(std::size("decoder_") - 1);
  if (input.rank() >= 2 && (name == "input_ids" || name == "inputs_embeds")) return Meaning::Tokens;
  if (input.rank() >= 1 && (name == "position_ids" || name == "cache_position")) return Meaning::Positions;
  if (input.rank() >= 1 && name == "attention_mask") return Meaning::Mask;
  if (name.ends_with("attention_mask")) return Meaning::OtherMask;
  return name == "use_cache_branch" ? Meaning::HasPast : Meaning::Other;
}

}  // namespace graven::cli
