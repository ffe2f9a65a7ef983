#include "graph/rewriter.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "passes/pipeline.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

TEST_CASE("identical pure nodes merge, and nothing else does") {
  Fixture f;
  const Var x = f.input({2});
  const Var first = opr::relu(x + 1);
  CHECK(opr::relu(x + 1) == first);
  CHECK(x * 0.0 != x * -0.0);
  CHECK(f.input({2}) != x);
  const Var plain = opr::exp(x);
  const Graph::Scope scope(*f.graph, {.policy = {.workspace_limit = 0}});
  CHECK(opr::exp(x) != plain);
}

TEST_CASE("a shallow copy runs its shape rule only on inputs that look different") {
  Fixture f;
  const Node& node = *opr::exp(f.input({2})).node;
  CHECK(&f.graph->shallow_copy(node, {f.input({2})}).output().type() == &node.output().type());
  CHECK(f.graph->shallow_copy(node, {f.input({3})}).output().shape() == Dims{3});
  CHECK_THROWS(f.graph->shallow_copy(node, {f.constant(Tensor::filled({DType::Bool, {2}}, 1))}));
  CHECK_THROWS(f.graph->shallow_copy(node, {Var()}));
}

TEST_CASE("a graph takes no memory from the host's default resource") {
  std::pmr::memory_resource* const outer = std::pmr::set_default_resource(std::pmr::null_memory_resource());
  Fixture f;
  CHECK_NOTHROW(f.run(f.finish({opr::exp(f.input({2}))}), "cpu"));
  std::pmr::set_default_resource(outer);
}

TEST_CASE("params compare bitwise") {
  const auto with_bound = [](double low) {
    return Param(opr::ConvBias::Param{.activation = {schema::ActivationKind::Clip, low, 1}});
  };
  CHECK(with_bound(0.0) != with_bound(-0.0));
  CHECK(with_bound(NAN) == with_bound(NAN));
}

TEST_CASE("a node that is wrong is refused by name") {
  Fixture f;
  const Var x = f.input({1, 4, 8, 8});
  const Graph::Scope scope(*f.graph, {{"stem"}});
  CHECK_REFUSED(opr::convolution(x, f.weight({8, 3, 3, 3})),
                "Convolution 'stem': input has 4 channels, weight expects 3");
  CHECK_REFUSED(opr::conv_bias({x}), "takes 2, 3 or 4 inputs, not 1");
  CHECK_REFUSED(x + Fixture().input({1}), "another graph");
  CHECK_REFUSED(x + f.input({3}), "do not broadcast");
  CHECK_REFUSED(opr::cast(x, DType::Int32) * 0.5, "int32 cannot hold the number 0.5");
  CHECK_REFUSED(opr::input(*f.graph, "x0", DType::Bool, {}), "two inputs have this name");
}

TEST_CASE("a rewrite keeps names and policy, and must keep types") {
  Fixture f;
  const Var x = f.input({2, 3});
  const Graph::Scope scope(*f.graph, {{"double"}, {.workspace_limit = 7}});
  const GraphPtr graph = f.finish({x + x});
  const auto replacing = [&](const std::function<Var(Var)>& build) {
    return rewrite(*graph, [&](Rewriter&, const Node& node, const Vars& in) {
      return node.is<opr::Elemwise>() ? build(in[0]) : Var();
    });
  };
  const GraphPtr rewritten = replacing([](Var input) { return input * 2; });
  const auto& [name, var] = rewritten->outputs()[0];
  CHECK((name == "y0" && var.node->name() == "double" && var.node->origin.policy.workspace_limit == 7));
  CHECK(f.run(rewritten) == f.run(graph));
  CHECK_REFUSED(replacing([](Var input) { return opr::transpose(input, {1, 0}); }),
                "from float32[2, 3] to float32[3, 2]");
}

TEST_CASE("a long chain needs no deep stack") {
  Fixture f;
  Var x = f.input_of(Tensor::of<float>({}, {0}));
  for (int i = 0; i < 20000; ++i) x = x + 1;
  const GraphPtr loaded = serialization::load(serialization::dump({passes::optimize(f.finish({x}))})).graph;
  CHECK(f.run(loaded, "cpu")[0].to_vector<double>()[0] == 20000);
}

}  // namespace
}  // namespace graven::test
