#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/graph.h"

namespace graven::compiler {

// Values for the inputs of a model. They are read when needed, since a folder of them may not fit in memory.
struct Sample {
  using Values = std::map<std::string, Tensor>;  // By input; the only input of a model may go by "".

  std::string name;
  std::function<Values()> read;
};

using Samples = std::vector<Sample>;

// Each FILE.npy in the folder, and each folder in it that holds an INPUT.npy per input. Refuses to find none.
Samples samples_in(const std::string& folder);

// In the graph's order. A missing batch axis is added, and NaN is refused.
Tensors inputs_from(const Sample& sample, const Graph& graph);

}  // namespace graven::compiler
