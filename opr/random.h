#pragma once

#include "graph/graph.h"
#include "schema/random.h"
#include "schema/tensor.h"

// Random numbers, from a counter-based generator.
namespace graven::opr {

// Two int64 values that are new each time that it runs. They follow from the context's seed, the sequence,
// and how often that has been drawn from.
struct RandomKey {
  using Param = schema::RandomKeyParam;
  static constexpr std::string_view name = "RandomKey";
  static constexpr InputCounts input_counts{0};
  static constexpr Role role = Role::Impure;
  static TensorTypes infer(const Param& /*param*/, const Operands& /*in*/) { return {{DType::Int64, {2}}}; }
};

// float32 or float64 numbers that its input, a RandomKey, decides: uniform in [0, 1), or standard normal. Its
// dims are the shape.
struct Random {
  using Param = schema::RandomParam;
  static constexpr std::string_view name = "Random";
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (key, x, ratio): x, float32 or float64, times 0 or 1 / (1 - ratio), then the bool mask of what is
// kept. The ratio is a scalar, and the key a RandomKey. Freezing a training step removes it.
struct Dropout {
  using Param = schema::EmptyParam;
  static constexpr std::string_view name = "Dropout";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using RandomOperators = TypeList<RandomKey, Random, Dropout>;

// Give each call a sequence of its own.
Var random_key(Graph& graph, uint64_t sequence);
Var random(Var key, const Random::Param& param, Dims shape);

}  // namespace graven::opr
