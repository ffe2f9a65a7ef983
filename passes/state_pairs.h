#pragma once

#include "passes/ports.h"
#include "schema/state.h"

namespace graven::passes {

// An input, and the output that holds its next value.
struct StatePair {
  std::string input, output;
  bool is_conventional = false;  // Whether it was found by the names that exporters give to caches.
  TensorType type;               // Of the input.
  schema::CarriedStateParam form;
  Dims like_rows;  // Of a cache: the shape of what a run adds to it.
};

// Refuses options that fit no entry point.
std::vector<StatePair> find_state_pairs(const std::vector<GraphPtr>& entry_points,
                                        const StateOptions& options);

// Those that a graph appends to, under the names that exporters give them.
std::vector<StatePair> find_caches(const GraphPtr& graph);

// An empty Var if there is none of this name.
Var input_named(const Graph& graph, std::string_view name);
Var output_named(const Graph& graph, std::string_view name);

// A Concat of two or a CacheAppend.
struct Appending {
  Var past, rows;
  int64_t axis;
};
std::optional<Appending> as_appending(const Node& node);

// Merged decoders give this in place of keys or values that have not changed.
inline bool is_placeholder(Var var) {
  return var.rank() == 4 && var.shape()[0] == 0 && var.shape()[2] == 1;
}

// Whether it is a cast from a 16-bit float to float32.
bool is_widened(Var var);

}  // namespace graven::passes
