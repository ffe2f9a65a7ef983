#include "opr/convolution.h"
#include "opr/rnn.h"
#include "passes/pipeline.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

void check_lowered(Fixture& f, const Vars& outputs, const std::string& from, const std::string& to) {
  const GraphPtr graph = f.finish(outputs);
  const GraphPtr optimized = passes::optimize(graph, {});
  CHECK(operators_of(*optimized).find(from) == std::string::npos);
  CHECK(operators_of(*optimized).find(to) != std::string::npos);
  check_close(f.run(optimized, "cpu"), f.run(graph));
}

TEST_CASE("recurrent stacks without a gradient become recurrences") {
  const bool is_lstm = GENERATE(false, true);
  const bool bidirectional = GENERATE(false, true);
  Fixture f;
  const Var x = f.input_of(f.random({f.dtype, {4, 2, 5}}), Dims{Dim::symbol("t"), Dim::symbol("n"), 5});
  const Shape state{bidirectional ? 4 : 2, 2, 3};
  const Var w = f.weight({is_lstm ? 12 : 3, bidirectional ? 42 : 14});
  const schema::RNNParam param{
      .num_layers = 2, .bidirectional = bidirectional, .bias = bidirectional, .hidden_size = 3};
  Vars outputs = (is_lstm ? apply<opr::LSTM>(param, {x, f.input(state), f.input(state), w})
                          : apply<opr::RNN>(param, {x, f.input(state), w}))
                     .node->outputs();
  outputs.pop_back();
  check_lowered(f, outputs, is_lstm ? "LSTM" : "RNN", "Recurrence");
}

TEST_CASE("Convolution3D becomes the general convolution") {
  Fixture f;
  const Var y = apply<opr::Convolution3D>({}, {f.input({1, 2, 3, 4, 5}), f.weight({3, 2, 2, 2, 2})});
  check_lowered(f, {y}, "Convolution3D", "Convolution");
}

}  // namespace
}  // namespace graven::test
