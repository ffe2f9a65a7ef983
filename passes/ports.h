#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

// Rewrites that change what a model takes or gives, at the user's wish. They come before the pipeline.
namespace graven::passes {

struct StateOptions {
  bool finds_caches = false;                 // The inputs and outputs whose names say past and present.
  std::map<std::string, std::string> pairs;  // Further ones: by input, the output with its next value.
};

// Makes a state of each such input and output. The two may be those of different entry points. Keys and
// values of float32 are kept as `key_dtype`.
std::vector<GraphPtr> make_stateful(const std::vector<GraphPtr>& entry_points, const StateOptions& options,
                                    DType key_dtype = DType::Float32);

// Cuts an output of (..., positions, features) to its last position.
GraphPtr keep_last_position(const Graph& graph, std::string_view output);

}  // namespace graven::passes
