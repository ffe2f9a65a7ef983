#pragma once

#include <cstdint>
#include <span>

namespace graven::dnn::cpu {

struct KeyedIndex {
  int64_t key, index;
};

// Ascending, and stable. `spare` has room for as many entries.
void sort_by_key(std::span<KeyedIndex> entries, KeyedIndex* spare);

}  // namespace graven::dnn::cpu
