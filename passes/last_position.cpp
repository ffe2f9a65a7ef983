#include "opr/movement.h"
#include "passes/ports.h"
#include "passes/restate.h"

namespace graven::passes {

GraphPtr keep_last_position(const Graph& graph, std::string_view output) {
  const size_t index = std::ranges::find(graph.outputs(), output, &Output::name) - graph.outputs().begin();
  const TensorType& type = graph.outputs().at(index).var.type();
  require(type.rank() >= 3, "the output '{}' is {}, and not (batch, positions, features)", output, type);

  const auto target = std::make_shared<Graph>();
  Vars inputs;
  for (Var input : graph.inputs()) inputs.push_back(target->shallow_copy(*input.node, {}).output());
  const Vars results = restate(graph, *target, inputs, [&](Vars outputs, const Capture&) {
    outputs[index] = opr::slice_axis(outputs[index], -2, outputs[index].shape().end()[-2] - 1, 1);
    return outputs;
  });
  for (size_t each = 0; each < results.size(); ++each)
    target->add_output(graph.outputs()[each].name, results[each]);
  return target;
}

}  // namespace graven::passes
