#include "opr/control_builders.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "runtime/context.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using runtime::Context;

// Fused loops would take in the moves that these tests are about.
runtime::ModelPtr unfused(const GraphPtr& graph) {
  return std::make_shared<runtime::Model>(graph,
                                          dnn::open_device({.threads = 1, .disabled = {"fused_loop"}}));
}

// Adds to each element its column, through any row strides. It stands in for every Elemwise of one input.
class StridedRows final : public dnn::Kernel {
 public:
  explicit StridedRows(const dnn::Problem& problem)
      : length_(problem.outputs[0].shape.back()), rows_(problem.outputs[0].count() / length_) {}

  static bool supports(const dnn::Problem& problem) { return problem.inputs.size() == 1; }
  bool takes_row_strides() const override { return true; }
  bool may_overwrite(size_t /*input*/) const override { return length_ == 4; }

  void run(const dnn::Call& call) override {
    const dnn::RowStrides strides = call.row_strides.or_dense(length_, length_);
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < length_; ++column)
        call.out<float>()[row * strides.output + column] =
            call.in<float>(0)[row * strides.input + column] + static_cast<float>(column);
    }
  }

 private:
  int64_t length_, rows_;
};

runtime::ModelPtr with_row_strides(const GraphPtr& graph) {
  return std::make_shared<runtime::Model>(
      graph, dnn::open_device({.threads = 1,
                               .algorithms = {{"Elemwise", "strided", dnn::create_if_supported<StridedRows>}},
                               .disabled = {"fused_loop"}}));
}

struct Aliases : Fixture {
  Var layer(Var x) { return opr::matmul(x, weight({kWidth, kWidth})); }

  // Gives the operators that have run.
  std::string run_on(Context& context) {
    for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
    std::vector<std::string_view> ran;
    context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
      ran.push_back(step.last_node().type->name);
      run_step();
    });
    return join(ran, " ");
  }

  static Tensors outputs_of(const Context& context) {
    Tensors outputs;
    for (size_t index = 0; index < context.model().graph().outputs().size(); ++index)
      outputs.push_back(context.share_output(index));
    return outputs;
  }

  static constexpr int64_t kWidth = 8;
};

TEST_CASE_METHOD(Aliases,
                 "the parts of a concat are computed where they belong, for as long as they are contiguous") {
  const Var x =
      input_of(random({dtype, {1, 3, kWidth}}), Dims{Dim::symbol("batch"), Dim::symbol("length"), kWidth});
  const Var inner = opr::concat({layer(x), opr::tanh(layer(x))}, 1);
  Context context(unfused(finish({opr::concat({layer(x), inner}, 1)})));
  const auto copies_at = [&](int64_t batch, int64_t length) {
    inputs[0] = random({dtype, {batch, length, kWidth}});
    const std::string ran = run_on(context);
    check_close(outputs_of(context), run(graph));
    return ran.find("Concat") != std::string::npos;
  };
  CHECK(!copies_at(1, 5));
  CHECK(!copies_at(1, 2));
  CHECK(copies_at(2, 2));
  CHECK(!copies_at(1, 5));
}

TEST_CASE_METHOD(Aliases, "a contiguous slice is a view, and a strided one a copy") {
  const Var x = input({6, kWidth});
  const Var y = layer(x);
  const Var rows = layer(opr::slice_axis(y, 0, 1, 3)) + layer(opr::slice_axis(x, 0, 3, 3));
  Context context(unfused(finish({rows + layer(opr::slice_axis(y, 0, 0, 3, 2))})));
  const std::string ran = run_on(context);
  CHECK(ran.find("Slice") == ran.rfind("Slice"));
  CHECK(ran.find("Slice") != std::string::npos);
  check_close(outputs_of(context), run(graph));
}

TEST_CASE_METHOD(Aliases, "kernels that take row strides split and join columns in place") {
  const Var x = input_of(random({dtype, {2, 16}}), Dims{Dim::symbol("rows"), 16});
  const int64_t cut = GENERATE(8, 7);  // The second leaves rows that are not aligned.
  const Var left = -opr::slice_axis(x, 1, 0, cut);
  const Var right = -opr::slice_axis(x, 1, cut, 8);
  Context context(with_row_strides(finish({opr::concat({left, right, -right}, 1)})));
  for (int64_t rows : {2, 5, 3}) {
    inputs[0] = random({dtype, {rows, 16}});
    const std::string ran = run_on(context);
    CHECK(ran == (cut == 8 ? "Elemwise Elemwise Elemwise" : "Elemwise Slice Elemwise Elemwise Concat"));
    const std::vector<double> given = inputs[0].to_vector<double>();
    const std::vector<double> joined = context.share_output(0).to_vector<double>();
    CHECK(joined.back() == Approx(given[(rows - 1) * 16 + cut + 7] + 14));
  }
}

TEST_CASE_METHOD(Aliases, "a chain that ends in an output works in that output") {
  Var x = input({100000});
  for (int i = 0; i < 3; ++i) x = opr::tanh(x);
  Context context(unfused(finish({x})));
  run_on(context);
  CHECK(context.arena_bytes() < 100000);
  check_close(outputs_of(context), run(graph));
}

TEST_CASE_METHOD(Aliases, "a branch computes an output in the caller's buffer") {
  const Var x = input({4});
  const Var condition = input_of(Tensor::filled({DType::Bool, {}}, 1));
  const auto negate = [&](opr::Body& body) { return Vars{-body.capture(x)}; };
  Context context(unfused(finish(opr::if_then_else(condition, negate, negate))));
  std::vector<float> buffer(4);
  context.set_output_buffer(0, buffer.data(), 4 * sizeof(float));
  context.set_input(0, inputs[0]);
  context.set_input(1, inputs[1]);
  std::vector<double> after_the_step;
  context.run([&](const runtime::Step&, FunctionRef<void()> run_step) {
    run_step();
    after_the_step.assign(buffer.begin(), buffer.end());
  });
  CHECK(after_the_step == run(graph)[0].to_vector<double>());
}

struct RandomGraph : Aliases {
  // From 0 to count - 1.
  int64_t draw(int64_t count) { return static_cast<int64_t>(choices() % count); }
  Var recent() { return all.end()[-1 - draw(std::min<int64_t>(std::ssize(all), 4))]; }

  std::mt19937 choices;
  Vars all;
};

// Any tensor that is an output has memory of its own. `next` makes a variable from two earlier ones.
void check_against_keeping_all(const Shape& input, runtime::ModelPtr (*load)(const GraphPtr&),
                               Var (*next)(RandomGraph&, Var, Var), Vars (*results)(RandomGraph&)) {
  const auto run_graph = [&](uint32_t seed, bool keeps_all) {
    RandomGraph f;
    f.choices.seed(seed);
    f.all = {f.input(input)};
    for (int node = 0; node < 16; ++node) {
      const Var a = f.recent();
      const Var b = f.recent();
      f.all.push_back(next(f, a, b));
    }
    Vars outputs = results(f);
    const size_t count = outputs.size();
    if (keeps_all) outputs.insert(outputs.end(), f.all.begin(), f.all.end());
    Context context(load(f.finish(outputs)));
    f.run_on(context);
    Tensors values = Aliases::outputs_of(context);
    values.resize(count);
    return values;
  };
  for (uint32_t seed = 0; seed < 300; ++seed) {
    INFO(seed);
    REQUIRE(run_graph(seed, false) == run_graph(seed, true));
  }
}

TEST_CASE("random graphs of column ranges give what they give with every tensor kept") {
  const auto next = [](RandomGraph& f, Var a, Var b) {
    const int64_t quads = a.shape()[1].value() / 4;
    const int64_t first = f.draw(quads);
    switch (f.draw(6)) {
      case 0: return opr::concat({a, b}, 1);
      case 1: return opr::slice_axis(a, 1, 4 * first, 4 * ((quads - first + 1) / 2));
      case 2: return opr::reshape(-opr::reshape(a, {-1, 2}), a.shape());
      default: return -a;
    }
  };
  check_against_keeping_all({3, 16}, with_row_strides, next, [](RandomGraph& f) {
    return Vars{opr::concat(Vars(f.all.end() - 3, f.all.end()), 1)};
  });
}

TEST_CASE("random graphs of concats, slices and work in place give what they give with every tensor kept") {
  const auto next = [](RandomGraph& f, Var a, Var b) {
    const auto rows_of = [&](Var x, int64_t count) {
      return opr::slice_axis(x, 0, f.draw(x.shape()[0].value() - count + 1), count);
    };
    const int64_t rows = std::min(a.shape()[0].value(), b.shape()[0].value());
    switch (f.draw(5)) {
      case 0: return opr::concat({a, b}, 0);
      case 1: return rows_of(a, (rows + 1) / 2);
      case 2: return rows_of(a, rows) + rows_of(b, rows);
      case 3: return f.layer(a);
      default: return opr::tanh(a);
    }
  };
  check_against_keeping_all({4, Aliases::kWidth}, unfused, next,
                            [](RandomGraph& f) { return Vars{f.all.back(), f.recent()}; });
}

}  // namespace
}  // namespace graven::test
