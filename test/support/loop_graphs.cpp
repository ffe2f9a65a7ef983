#include "opr/builders.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "opr/source.h"
#include "runtime/context.h"
#include "test/support/loops.h"

namespace graven::test {
namespace {

class RandomGraph {
 public:
  RandomGraph(Fixture& f, uint64_t seed) : f_(f), random_(seed) {}

  GraphPtr build(bool is_large) {
    constexpr int64_t kLeastLarge = 12000;
    const int64_t most_elements = is_large ? 100000 : 20000;
    Shape shape;
    for (int64_t rank = 1 + below(3); rank > 0; --rank) shape.push_back(one_of({1, 2, 3, 4, 6, 8, 16, 24}));
    while (is_large && element_count(shape) < kLeastLarge) shape[below(std::ssize(shape))] *= one_of({2, 3});
    made_ = {f_.input(shape)};
    for (int64_t count = 2 + below(9); count > 0; --count) {
      const Var y = next(below(5) == 0 ? any() : made_.back());
      if (!y.node->is<opr::Input>() && element_count(shape_of(y)) <= most_elements) made_.push_back(y);
    }
    return f_.finish(below(2) == 0 ? Vars{made_.back()} : Vars{any(), made_.back()});
  }

 private:
  static Shape shape_of(Var var) { return to_shape(var.shape()).value(); }
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  int64_t one_of(const Shape& choices) { return choices[below(std::ssize(choices))]; }
  Var any() { return made_[below(std::ssize(made_))]; }

  Var next(Var x) {
    const Shape shape = shape_of(x);
    const int64_t axis = below(std::ssize(shape));
    const int64_t extent = shape[axis];
    switch (below(21)) {
      case 0: return opr::sigmoid(x);
      case 1: return x * broadcast_operand(shape);
      case 2: return x - like(x);
      case 3: return opr::cast(opr::cast(x, DType::Float64) * 2, f_.dtype);
      case 4: return transposed(x);
      case 5: return reshaped(x);
      case 6: return sliced(x, axis);
      case 7: return opr::concat({sliced(x, axis), below(2) == 0 ? x * 2 : like(x), sliced(x, axis)}, axis);
      case 8: return rolled(x, axis);
      case 9: return padded(x);
      case 10: return gathered(x, axis);
      case 11: return opr::softmax(x, axis);
      case 12:
        return opr::layer_norm(
            {x}, {.normalized_axes = std::ssize(shape) - axis, .epsilon = 0.5, .rms = below(2) == 0})[0];
      case 13: return reduced(x, axis);
      case 14: return x - reduced(x, axis);
      case 15: return opr::broadcast_to(opr::slice_axis(x, axis, below(extent), 1), x.shape());
      case 17: return opr::gather(x, computed_indices(extent), axis);
      case 18: return opr::where(mask_for(x), x, like(x));
      case 19: return x + opr::cast(opr::reshape(computed_indices(3, extent), along(x, axis)), f_.dtype);
      case 16:
        return apply<opr::Resize>({.axis = axis,
                                   .interpolation = schema::Interpolation::Linear,
                                   .alignment = static_cast<schema::Alignment>(below(6))},
                                  {x}, {1 + below(3 * extent)});
      default:
        return apply<opr::Resize>({.axis = axis, .interpolation = schema::Interpolation::Nearest}, {x},
                                  {extent * one_of({2, 3})});
    }
  }

  // An earlier result of the same shape, or an input.
  Var like(Var x) {
    const auto other = std::ranges::find(made_, x.shape(), &Var::shape);
    return *other != x ? *other : f_.input(shape_of(x));
  }

  Var broadcast_operand(Shape shape) {
    for (int64_t& extent : shape) extent = below(2) == 0 ? 1 : extent;
    return below(2) == 0 ? f_.weight(shape) : opr::relu(f_.input(shape));
  }

  Var transposed(Var x) {
    Axes permutation = all_axes(x.rank());
    std::ranges::shuffle(permutation, random_);
    return opr::transpose(x, permutation);
  }

  Var reshaped(Var x) {
    int64_t rest = element_count(shape_of(x));
    Shape shape;
    for (int attempt = 0; attempt < 3; ++attempt) {
      const int64_t extent = one_of({2, 3, 4, 5, 8});
      if (rest % extent != 0) continue;
      shape.push_back(extent);
      rest /= extent;
    }
    shape.insert(shape.begin() + below(std::ssize(shape) + 1), rest);
    return opr::reshape(x, to_dims(shape));
  }

  Var sliced(Var x, int64_t axis) {
    const int64_t extent = shape_of(x)[axis];
    if (extent % 2 == 0 && below(2) == 0) return opr::slice_axis(x, axis, below(2) * extent / 2, extent / 2);
    const int64_t start = below(extent);
    const int64_t step = one_of({1, 1, 2, -1, -3});
    const int64_t most = (step > 0 ? extent - 1 - start : start) / std::abs(step) + 1;
    return opr::slice_axis(x, axis, start, 1 + below(most), step);
  }

  Var rolled(Var x, int64_t axis) {
    const int64_t extent = shape_of(x)[axis];
    const int64_t shift = below(2) == 0 ? extent / 2 : below(extent);
    return opr::concat({opr::slice_axis(x, axis, shift, extent - shift), opr::slice_axis(x, axis, 0, shift)},
                       axis);
  }

  Var padded(Var x) {
    Shape before;
    Shape after;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      before.push_back(one_of({0, 0, 0, 1, 8}));
      after.push_back(one_of({0, 0, 0, 2, 8}));
    }
    return opr::pad(x, to_dims(before), to_dims(after), static_cast<schema::BorderMode>(below(4)),
                    f_.weight({}));
  }

  Var gathered(Var x, int64_t axis) {
    const auto extent = static_cast<double>(shape_of(x)[axis]);
    const DType dtype = below(2) == 0 ? DType::Int64 : DType::Int32;
    if (below(3) == 0) {
      Shape indices = shape_of(x);
      indices[below(std::ssize(indices))] = 1;
      indices[axis] = one_of({1, 4, 5});
      return apply<opr::GatherElements>({.axis = axis},
                                        {x, f_.input_of(f_.random({dtype, indices}, -extent, extent))});
    }
    return opr::gather(x, f_.input_of(f_.random({dtype, {one_of({1, 4, 5})}}, -extent, extent)), axis);
  }

  // Integers are exact, so no rounding can change which element is picked.
  Var computed_indices(int64_t limit, std::optional<int64_t> wanted = std::nullopt) {
    const int64_t count = wanted.value_or(one_of({1, 1, 5}));
    const Var terms = f_.input_of(f_.random({DType::Int64, {count, one_of({1, 7, 300})}}, 0, 50));
    const Var sums = below(2) == 0 ? opr::sum(terms, {1}) : opr::iota(*f_.graph, count) * 7;
    return opr::elemwise(ElemwiseMode::Modulo, {sums, static_cast<double>(limit)});
  }

  static Dims along(Var x, int64_t axis) {
    Dims shape(x.rank(), 1);
    shape[axis] = x.shape()[axis];
    return shape;
  }

  Var mask_for(Var x) {
    const auto positions = [&] {
      const int64_t axis = below(std::ssize(x.shape()));
      return opr::reshape(opr::iota(*f_.graph, x.shape()[axis]), along(x, axis));
    };
    const Var first = positions();
    return opr::elemwise(ElemwiseMode::Less, {first, positions() + 1});
  }

  Var reduced(Var x, int64_t axis) {
    using enum schema::ReduceMode;
    const schema::ReduceMode mode = std::array{Mean, Mean, Max, Min}[below(4)];
    return opr::reduce(mode, x, axis > 0 && below(2) == 0 ? Axes{0, axis} : Axes{axis}, true);
  }

  Fixture& f_;
  std::mt19937_64 random_;
  Vars made_;
};

}  // namespace

GraphPtr random_loop_graph(Fixture& f, uint64_t seed, bool is_large) {
  return RandomGraph(f, seed).build(is_large);
}

// Results may cancel to nothing, so an error counts against 1 where they are smaller.
std::string check_steps(const Fixture& f, const dnn::DevicePtr& device) {
  runtime::Context context(std::make_shared<runtime::Model>(f.graph, device));
  for (size_t input = 0; input < f.inputs.size(); ++input) context.set_input(input, f.inputs[input]);
  std::vector<size_t> lengths;
  context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
    lengths.push_back(step.wiring->nodes.size());
    run_step();
  });
  const Tensors expected = f.run(f.graph);
  for (size_t output = 0; output < expected.size(); ++output) {
    const Tensor actual = context.share_output(output);
    REQUIRE(actual.desc() == expected[output].desc());
    const std::vector<double> got = actual.to_vector<double>();
    const std::vector<double> wanted = expected[output].to_vector<double>();
    double largest = 1;
    double error = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      largest = std::max(largest, std::fabs(wanted[i]));
      error = std::isnan(got[i]) ? INFINITY : std::max(error, std::fabs(got[i] - wanted[i]));
    }
    INFO("output " << output << " of " << operators_of(*f.graph) << ", in steps of " << join(lengths));
    CHECK(error <= 2 * largest * tolerance_for(f.dtype));
  }
  return join(lengths, " ");
}

}  // namespace graven::test
