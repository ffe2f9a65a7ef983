#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "passes/pipeline.h"
#include "test/support/rewrites.h"

namespace graven::test {
namespace {

using enum ElemwiseMode;
using opr::elemwise, opr::matmul, opr::reshape, opr::transpose;

constexpr int64_t kHeads = 3, kSize = 4, kWidth = kHeads * kSize;

Var tokens(Fixture& f) {
  return f.input_of(f.random({DType::Float32, {2, 5, kWidth}}),
                    Dims{Dim::symbol("batch"), Dim::symbol("length"), kWidth});
}

Var linear(Fixture& f, Var x, int64_t columns = kWidth) {
  const Var product = matmul(x, f.weight({x.shape().back().value(), columns}));
  return f.weight({columns}) + product;
}

Var variance(Var x, int64_t axis = -1) {
  return opr::mean(elemwise(Power, {x, 2}), {axis}, true) + 1e-3;
}

Var layer_norm(Fixture& f, Var x) {
  const Var centered = x - opr::mean(x, {-1}, true);
  return centered / opr::sqrt(variance(centered)) * f.weight({kWidth}) + f.weight({1, 1, kWidth});
}

Var heads_of(Var x) {
  return transpose(reshape(x, {x.shape()[0], x.shape()[1], kHeads, kSize}), {0, 2, 1, 3});
}

Var scores_of(Var q, Var k) {
  return matmul(q, transpose(k, {0, 1, 3, 2}));
}

Var joined(Var heads, Var like) {
  return reshape(transpose(heads, {0, 2, 1, 3}), like.shape());
}

// As BERT is exported.
Vars separate_projections(Fixture& f) {
  const Var words = tokens(f);
  const Dim length = words.shape()[1];
  const Var x = words + opr::slice_axis(f.weight({9, kWidth}), 0, 0, min(length, 9));
  const Var mask = f.input_of(f.random({DType::Float32, {2, 1, 1, 5}}), Dims{x.shape()[0], 1, 1, length});
  const Var scores =
      scores_of(heads_of(linear(f, x)), heads_of(matmul(x, f.weight({kWidth, kWidth})))) / 2 + mask;
  const Var y = layer_norm(f, linear(f, joined(matmul(opr::softmax(scores), heads_of(linear(f, x))), x)) + x);
  const Var wide = linear(f, y, 20);
  return {linear(f, wide * (elemwise(Erf, {wide / 1.4142135F}) + 1) * 0.5) + y};
}

// As torch.nn.MultiheadAttention is exported: the sequence first, and batch and heads as one axis.
Vars sequence_first(Fixture& f, Var x) {
  const Dim batch = x.shape()[0];
  const Dim length = x.shape()[1];
  const Var qkv =
      transpose(reshape(linear(f, transpose(x, {1, 0, 2}), 3 * kWidth), {1, length, batch, 3, kWidth}),
                {3, 1, 2, 0, 4});
  const auto part = [&](int64_t index) {
    return transpose(reshape(opr::slice_axis(qkv, 0, index, 1), {length, -1, kSize}), {1, 0, 2});
  };
  const Var weights = opr::softmax(matmul(part(0) * 0.7, transpose(part(1) * 0.6, {0, 2, 1})));
  const Var rows = reshape(transpose(matmul(weights, part(2)), {1, 0, 2}), {-1, kWidth});
  return {transpose(reshape(linear(f, rows), {length, batch, kWidth}), {1, 0, 2}) + x};
}

// As GPT-2 is exported, with q, k and v cut from one projection at these places.
RewriteCase masked(const std::string& name, const Shape& order, double fill, const std::string& steps) {
  const auto build = [=](Fixture& f) {
    const Var x = f.input({2, 5, kWidth});
    const Var qkv = linear(f, x, 3 * kWidth);
    const auto part = [&](size_t index) {
      return heads_of(opr::slice_axis(qkv, 2, order[index] * kWidth, kWidth));
    };
    const Var positions = opr::iota(*f.graph, 5);
    const Var visible = elemwise(LessEqual, {positions, reshape(positions, {5, 1})});
    return Vars{joined(
        matmul(opr::softmax(opr::where(visible, scores_of(part(0), part(1)), fill) * 0.5), part(2)), x)};
  };
  return {name, build, steps};
}

// As scaled_dot_product_attention is exported, with two queries to each head of k and v. Query 0 sees no key.
RewriteCase guarded(const std::string& name, double fill, const std::string& steps) {
  const auto build = [=](Fixture& f) {
    const auto repeated = [&] {
      return reshape(opr::broadcast_to(f.input({2, 3, 1, 5, 4}), {2, 3, 2, 5, 4}), {2, 6, 5, 4});
    };
    const Var visible = f.input_of(Tensor::of<uint8_t>({2, 5}, {0, 0, 0, 0, 0, 1, 0, 1, 1, 0}));
    const Var mask =
        opr::where(opr::cast(visible, DType::Bool), f.constant(Tensor::of<float>({}, {0})), fill);
    const Var weights = opr::softmax(scores_of(f.input({2, 6, 2, 4}), repeated()) + mask);
    return Vars{
        transpose(matmul(opr::where(elemwise(IsNan, {weights}), 0, weights), repeated()), {0, 2, 1, 3})};
  };
  return {name, build, steps};
}

template <class Finish>
RewriteCase on_heads(const std::string& name, Finish finish, const std::string& steps) {
  const auto build = [=](Fixture& f) {
    const Var q = f.input({2, 3, 5, 4});
    const Var scores = scores_of(q, f.input({2, 3, 7, 4}));
    return finish(f, scores, f.input({2, 3, 7, 6}));
  };
  return {name, build, steps};
}

TEST_CASE("a transformer layer comes out without copies") {
  check_rewrites({
      {"BERT", separate_projections, "Slice Add MatMul Attention MatMul LayerNorm MatMul MatMul"},
      {"ViT", [](Fixture& f) { return sequence_first(f, tokens(f)); }, "MatMul Attention MatMul"},
      {"ViT, one image", [](Fixture& f) { return sequence_first(f, f.input({1, 5, kWidth})); },
       "MatMul Attention MatMul"},
      {"ViT, four images", [](Fixture& f) { return sequence_first(f, f.input({4, 4, kWidth})); },
       "MatMul Attention MatMul"},
      masked("GPT-2", {0, 1, 2}, -3e38, "MatMul Attention"),
      guarded("a finite mask", -3e38, "Cast Where Attention Transpose"),
      guarded("an infinite mask", -INFINITY, "Cast Where Attention Transpose"),
      masked("k before q", {1, 0, 2}, -INFINITY, "MatMul Slice Slice Slice Attention"),
  });
}

TEST_CASE("what lies between two MatMuls moves into them") {
  const auto quick_gelu = [](Fixture& f) {
    const Var wide = linear(f, tokens(f), 20);
    return Vars{linear(f, wide * opr::sigmoid(1.702 * wide))};
  };
  const auto between_transposes = [](Fixture& f) {
    const Var planes = opr::relu(transpose(linear(f, tokens(f)), {0, 2, 1}));
    return Vars{linear(f, transpose(planes, {0, 2, 1}))};
  };
  check_rewrites(
      {{"a quick GELU", quick_gelu, "MatMul MatMul"}, {"transposes", between_transposes, "MatMul MatMul"}});
}

TEST_CASE("projections that fused loops read become one") {
  const auto gated = [](Fixture& f) {
    const Var x = tokens(f);
    return Vars{linear(f, elemwise(Silu, {linear(f, x, 20)}) * linear(f, x, 20))};
  };
  const auto rotary = [](Fixture& f) {
    const Var x = tokens(f);
    const auto turned = [&](Var heads) {
      return heads * f.weight({kSize}) + opr::slice_axis(heads, 3, kSize - 1, kSize, -1);
    };
    const Var scores = scores_of(turned(heads_of(linear(f, x))), turned(heads_of(linear(f, x))));
    return Vars{joined(matmul(opr::softmax(scores), heads_of(linear(f, x))), x)};
  };
  const auto two_heads = [](Fixture& f) {
    const Var x = tokens(f);
    return Vars{linear(f, opr::relu(linear(f, x))), linear(f, x)};
  };
  const std::string turn = "Transpose Slice FusedElemwise ";
  check_rewrites({{"a gated MLP", gated, "MatMul Slice Slice FusedElemwise MatMul"},
                  {"a rotary embedding", rotary,
                   "MatMul Slice Slice " + turn + turn + "MatMul Transpose Transpose Attention"},
                  {"results that no loop reads", two_heads, "MatMul MatMul MatMul"}});
}

TEST_CASE("fused attention hides or passes on a NaN in a masked key as the steps do") {
  const auto with_nan_key = [](const std::string& name, auto weigh, const std::string& steps) {
    const auto build = [=](Fixture& f) {
      const Var k = f.input_of(Tensor::of<float>({1, 1, 3, 1}, {0.5, NAN, -1}));
      const Var keep =
          opr::cast(f.input_of(Tensor::of<uint8_t>({3, 3}, {1, 0, 1, 0, 0, 0, 1, 1, 0})), DType::Bool);
      return Vars{matmul(weigh(f, keep, scores_of(f.input({1, 1, 3, 1}), k)), f.input({1, 1, 3, 2}))};
    };
    return RewriteCase{name, build, steps};
  };
  const auto chosen = [](double fill) {
    return [=](Fixture&, Var keep, Var scores) { return opr::softmax(opr::where(keep, scores, fill)); };
  };
  const auto added = [](Fixture& f, Var keep, Var scores) {
    return opr::softmax(scores + opr::where(keep, f.constant(Tensor::of<float>({}, {0})), -INFINITY));
  };
  const auto zeroed = [&](Fixture& f, Var keep, Var scores) {
    const Var weights = added(f, keep, scores);
    return opr::where(elemwise(IsNan, {weights}), 0, weights);
  };
  const std::string steps = "Cast Where Attention";
  check_rewrites({with_nan_key("minus infinity", chosen(-INFINITY), steps),
                  with_nan_key("the lowest float", chosen(-3.4e38), steps),
                  with_nan_key("added", added, steps), with_nan_key("zeroed", zeroed, steps)});
}

TEST_CASE("attention takes a mask for each window of a sample") {
  const auto build = [](Fixture& f) {
    const auto operand = [&] { return f.input({6, kHeads, 5, kSize}); };
    const Var scores = scores_of(operand(), operand()) + f.input({1, kHeads, 5, 5});
    const Var masked = reshape(scores, {2, 3, kHeads, 5, 5}) + f.input({3, 1, 5, 5});
    return Vars{matmul(opr::softmax(reshape(masked, scores.shape())), operand())};
  };
  const auto five_axes = [](Fixture& f) {
    const auto operand = [&] { return f.input({2, 3, kHeads, 5, kSize}); };
    const Var scores = matmul(operand(), operand(), {.transpose_b = true}) + f.input({2, 1, kHeads, 5, 5});
    return Vars{matmul(opr::softmax(scores), operand())};
  };
  check_rewrites({{"shifted windows", build, "Broadcast Add Attention"},
                  {"operands of five axes", five_axes, "Broadcast Attention"}});
}

TEST_CASE("a mask of the keys is not repeated for each query") {
  Fixture f;
  const Var x = tokens(f);
  const Dim batch = x.shape()[0];
  const Dim length = x.shape()[1];
  const Var keys = f.input_of(f.random({DType::Bool, {2, 1, 1, 5}}), Dims{batch, 1, 1, length});
  const Var queries = elemwise(LessEqual, {0, reshape(opr::iota(x.graph(), length), {1, 1, length, 1})});
  const Var mask = opr::broadcast_to(elemwise(And, {queries, keys}), {batch, 1, length, length});
  const Var bias = opr::where(mask, opr::scalar_like(x, 0), -3e38);
  const Var heads = heads_of(x);
  const Var y = GENERATE(false, true)
                    ? matmul(opr::softmax(scores_of(heads, heads) + bias), heads)
                    : opr::attention({heads, heads, heads, bias},
                                     {.layout = schema::AttentionLayout::HeadsFirst, .scale = 1});
  const GraphPtr optimized = passes::optimize(f.finish({joined(y, x)}));
  check_close(f.run(optimized, "cpu"), f.run(f.graph));
  const Var result = optimized->outputs()[0].var.node->inputs[0];
  REQUIRE(result.node->is<opr::Attention>());
  CHECK(result.node->inputs.back().shape() == keys.shape());
}

TEST_CASE("only attention becomes Attention") {
  using opr::softmax;
  check_rewrites({
      on_heads(
          "other keys than queries",
          [](Fixture& f, Var s, Var v) { return Vars{matmul(softmax((f.input({5, 7}) + s) * 2), v)}; },
          "Multiply Attention"),
      on_heads(
          "a scale for each head",
          [](Fixture& f, Var s, Var v) { return Vars{matmul(softmax(s * f.weight({3, 1, 1})), v)}; },
          "Multiply Attention"),
      on_heads(
          "a scale for each key",
          [](Fixture& f, Var s, Var v) { return Vars{matmul(softmax(s * f.weight({7})), v)}; },
          "MatMul Multiply Softmax MatMul"),
      on_heads(
          "over the queries", [](Fixture&, Var s, Var v) { return Vars{matmul(softmax(s, 2), v)}; },
          "MatMul Softmax MatMul"),
      on_heads(
          "the weights are an output",
          [](Fixture&, Var s, Var v) { return Vars{matmul(softmax(s), v), softmax(s)}; },
          "MatMul Softmax MatMul"),
      on_heads(
          "a fill that leaves a share",
          [](Fixture& f, Var s, Var v) {
            return Vars{matmul(softmax(opr::where(f.constant(f.random({DType::Bool, {7}})), s, -2)), v)};
          },
          "MatMul Where Softmax MatMul"),
      on_heads(
          "values that add a batch",
          [](Fixture& f, Var s, Var) { return Vars{matmul(softmax(s), f.input({2, 2, 3, 7, 6}))}; },
          "MatMul Softmax MatMul"),
  });
}

TEST_CASE("normalization is recognized over trailing axes") {
  check_rewrites({
      {"layer", [](Fixture& f) { return Vars{layer_norm(f, tokens(f))}; }, "LayerNorm"},
      {"rms",
       [](Fixture& f) {
         const Var x = tokens(f);
         return Vars{f.weight({kWidth}) * (x * (1 / opr::sqrt(variance(x))))};
       },
       "LayerNorm"},
      {"a scale per row",
       [](Fixture& f) {
         const Var x = f.input({4, 4});
         return Vars{x * elemwise(Power, {variance(x), -0.5}) * f.weight({4, 1})};
       },
       "LayerNorm Multiply"},
      {"a leading axis",
       [](Fixture& f) {
         const Var x = f.input({4, 4});
         return Vars{x / opr::sqrt(variance(x, 0))};
       },
       "Multiply Reduce FusedElemwise Divide"},
  });
}

TEST_CASE("images become tokens, and tokens images, without a transpose") {
  const auto patches = [](Fixture& f) {
    const Var pixels = reshape(opr::convolution(f.input({2, 3, 4, 4}), f.weight({5, 3, 2, 2})), {2, 5, 9});
    return Vars{opr::concat({f.weight({2, 1, 5}), transpose(pixels, {0, 2, 1})}, 1)};
  };
  const auto convnext = [](Fixture& f) {
    const Var x = opr::convolution(f.input({2, 3, 4, 4}), f.weight({5, 3, 2, 2}));
    return Vars{transpose(linear(f, transpose(x, {0, 2, 3, 1}), 5), {0, 3, 1, 2}) * f.weight({5, 1, 1}) + x};
  };
  check_rewrites({{"patches", patches, "Transpose Convolution Concat"},
                  {"ConvNeXt", convnext, "Transpose Convolution MatMul Transpose"}});
}

TEST_CASE("only the rows that are read are computed") {
  const auto feed_forward = [](Fixture& f, Var x) {
    return x + linear(f, opr::relu(linear(f, layer_norm(f, x), 20)));
  };
  const auto token = [](Var x, int64_t index) {
    return opr::gather(x, opr::constant(x.graph(), Tensor::of<int64_t>({}, {index})), 1);
  };
  const auto sliced = [](int64_t axis, int64_t start, int64_t size, Var (*compute)(Fixture&, Var)) {
    return [=](Fixture& f) {
      return Vars{opr::slice_axis(compute(f, f.input({4, 6, kWidth})), axis, start, size)};
    };
  };
  const auto projected = [](Fixture& f, Var x) { return linear(f, x); };
  check_rewrites({
      {"the first token", [&](Fixture& f) { return Vars{token(feed_forward(f, tokens(f)), 0)}; },
       "Slice LayerNorm MatMul MatMul"},
      {"the last token", [&](Fixture& f) { return Vars{token(feed_forward(f, tokens(f)), -1)}; },
       "Slice LayerNorm MatMul MatMul"},
      {"two different tokens",
       [&](Fixture& f) {
         const Var y = linear(f, tokens(f));
         return Vars{token(y, 0), token(y, 1)};
       },
       "MatMul Slice Slice"},
      {"a token, and all of them",
       [&](Fixture& f) {
         const Var y = linear(f, tokens(f));
         return Vars{y, token(linear(f, y), 2)};
       },
       "MatMul Slice MatMul"},
      {"samples", sliced(0, 1, 2, projected), "Slice MatMul"},
      {"most rows", sliced(1, 1, 5, projected), "MatMul Slice"},
      {"columns", sliced(2, 1, 2, projected), "MatMul Slice"},
      {"an operand that broadcasts",
       sliced(1, 2, 2, [](Fixture& f, Var x) { return x * f.input({4, 1, 1}); }), "Slice Multiply"},
      {"a matrix for each sample",
       sliced(0, 2, 1, [](Fixture& f, Var x) { return matmul(x, f.input({4, kWidth, 3})); }), "MatMul Slice"},
      {"a normalised axis",
       sliced(1, 0, 1,
              [](Fixture&, Var x) {
                opr::LayerNorm::Param param;
                param.normalized_axes = 2;
                return apply<opr::LayerNorm>(param, {x});
              }),
       "LayerNorm Slice"},
  });
}

TEST_CASE("tied embeddings are stored once") {
  Fixture f;
  const Var table = f.weight({50, 8});
  const Var rows = opr::gather(table, f.input_of(Tensor::of<int64_t>({2}, {3, 49})));
  const GraphPtr original = f.finish({matmul(rows, transpose(table, {1, 0}))});
  const GraphPtr optimized = passes::optimize(original);
  CHECK(operators_of(*optimized) == "Gather MatMul");
  CHECK(std::ranges::count_if(optimized->nodes(), &Node::is<opr::Constant>) == 1);
  check_close(f.run(optimized, "cpu"), f.run(original));
}

TEST_CASE("an epilogue crosses a reshape of the rows alone") {
  const auto reshaped = [](const Dims& shape) {
    return [=](Fixture& f) {
      return Vars{opr::relu(reshape(linear(f, f.input({6, 5}), 4), shape) + f.input(*to_shape(shape)))};
    };
  };
  check_rewrites(
      {{"rows", reshaped({2, 3, 4}), "MatMul"}, {"columns", reshaped({4, 6}), "MatMul FusedElemwise"}});
}

}  // namespace
}  // namespace graven::test
