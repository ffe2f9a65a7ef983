#include "test/support/isolate.h"

namespace graven::test {

const Node& isolate(Fixture& source, const Node& node, Fixture& target) {
  Vars inputs;
  for (const Tensor& value : source.run(source.finish(node.inputs)))
    inputs.push_back(is_float(value.dtype()) ? target.input_of(value) : target.constant(value));
  return target.graph->shallow_copy(node, inputs);
}

}  // namespace graven::test
