#include "opr/table.h"

#include "passes/load_time/narrow_matmul.h"
#include "runtime/planning/schedule.h"
#include "serialization/model_file.h"
#include "test/support/algorithms.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

void check_same_definition(const Node& copy, const Node& original) {
  CHECK(copy.type->name == original.type->name);
  CHECK(copy.param == original.param);
  CHECK(copy.inputs.size() == original.inputs.size());
  CHECK(copy.dims == original.dims);
  CHECK(copy.output_types == original.output_types);
  CHECK(copy.origin.names == original.origin.names);
  CHECK(same_policy(copy.origin.policy, original.origin.policy));
}

TEST_CASE("every operator has a sample for each input count") {
  std::set<std::pair<std::string_view, size_t>> sampled;
  for (const Sample& sample : samples()) {
    Fixture f;
    const Node& node = *sample(f).node;
    sampled.emplace(node.type->name, node.inputs.size());
  }
  for (const OperatorType* type : opr::OperatorTable::builtin().rows()) {
    for (size_t count : type->input_counts.listed()) {
      INFO(type->name << " with " << count << " inputs needs a row in test/samples/");
      CHECK(sampled.contains({type->name, count}));
    }
  }
}

TEST_CASE("every sample survives dump and load, and shallow copy") {
  for (const Sample& sample : samples()) {
    Fixture f;
    const Graph::Scope scope(
        *f.graph, {{"first", "fused"},
                   {.strategy = Strategy::Heuristic | Strategy::Optimized, .workspace_limit = 1 << 30}});
    const Node& node = *sample(f).node;
    INFO(node.type->name << " with " << node.inputs.size() << " inputs");
    const GraphPtr graph = f.finish(node.outputs());
    const Tensors expected = f.run(graph);

    const std::vector<std::byte> bytes = serialization::dump({graph});
    const serialization::ModelFile loaded = serialization::load(bytes);
    CHECK((serialization::dump(loaded) == bytes));
    check_same_definition(*loaded.graph->outputs()[0].var.node, node);
    CHECK(f.run(loaded.graph) == expected);

    Graph other;
    for (const Node& original : graph->nodes()) {
      Vars inputs;
      for (Var input : original.inputs) inputs.push_back(other.nodes()[input.node->id].output(input.index));
      const Node& copy = other.shallow_copy(original, inputs);
      check_same_definition(copy, original);
      CHECK(copy.value.storage() == original.value.storage());
    }
  }
}

TEST_CASE("every algorithm agrees with the reference on the samples", "[algorithms]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::Float16);
  for (const Sample& sample : samples()) {
    Fixture f(dtype);
    const Var output = sample(f);
    if (runtime::computes(*output.node)) check_algorithms(f, output);
  }
}

TEST_CASE("every algorithm names an operator of the table, or the one that loading adds") {
  const dnn::DevicePtr device = dnn::open_device({});
  for (const dnn::Algorithm& algorithm : device->algorithms()) {
    INFO(algorithm.op);
    CHECK((opr::OperatorTable::builtin().find(algorithm.op) != nullptr ||
           algorithm.op == passes::load_time::NarrowMatMul::name));
  }
}

}  // namespace
}  // namespace graven::test
