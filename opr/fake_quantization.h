#pragma once

#include "graph/graph.h"
#include "schema/fake_quantization.h"

// Operators that round x to a grid and keep it in floats, for training. Halves round to even, the other
// inputs broadcast to x, and the gradient passes straight through wherever x is in range.
namespace graven::opr {

// From (x, scale, zero point).
struct FakeQuant {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "FakeQuant";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// dx from (dy, x, scale, zero point).
struct FakeQuantBackward {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "FakeQuantBackward";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, s), the scale being 2 ^ s.
struct TQT {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "TQT";
  static constexpr InputCounts input_counts{2};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (dy, x, s): dx, and each element's share in the gradient of s.
struct TQTBackward {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "TQTBackward";
  static constexpr InputCounts input_counts{3};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (x, scale, zero point, g). g multiplies the gradient of the scale.
struct LSQ {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "LSQ";
  static constexpr InputCounts input_counts{4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

// From (dy, x, scale, zero point, g): dx, and each element's share in the gradient of the scale.
struct LSQBackward {
  using Param = schema::LevelsParam;
  static constexpr std::string_view name = "LSQBackward";
  static constexpr InputCounts input_counts{5};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using FakeQuantizationOperators = TypeList<FakeQuant, FakeQuantBackward, TQT, TQTBackward, LSQ, LSQBackward>;

}  // namespace graven::opr
