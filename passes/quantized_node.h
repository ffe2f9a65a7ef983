#pragma once

#include <optional>

#include "graph/rewriter.h"
#include "opr/quantization.h"

namespace graven::passes {

// Integers with one constant scale and zero point.
struct QuantizedVar {
  Var integers;
  schema::Quantization quantization;
};

inline bool are_same(schema::Quantization a, schema::Quantization b) {
  return a.scale() == b.scale() && a.zero_point() == b.zero_point();
}

// Of the inputs of a Quantize or Dequantize.
std::optional<schema::Quantization> constant_quantization(const Vars& inputs);
// What `value` dequantises, if it does.
std::optional<QuantizedVar> integers_behind(Var value);

// A copy of a quantised operator with a float32 result, into which the node after it can be moved.
class QuantizedNode {
 public:
  QuantizedNode(const OperatorType& type, schema::QuantizedParam param, Vars inputs, Origin origin = {});
  // For a variable of the source graph: the operator that makes it, if nothing else reads its result; or else
  // a new one, if the variable is dequantised.
  static std::optional<QuantizedNode> making(const Rewriter& rewriter, Var source);

  // Whether this would be a pass over memory of its own.
  bool is_new() const { return is_new_; }

  // These return false, and change nothing, if a step that comes later has been taken.
  bool scale(Var factor_per_channel);
  bool add(Var addend);
  bool activate(const schema::Activation& activation);

  void quantize(schema::Quantization quantization, DType dtype);
  Var build(Rewriter& rewriter);

 private:
  bool has_weights() const { return param_.convolution || param_.matmul; }
  bool has_addend() const { return inputs_.size() > (has_weights() ? 4 : 1); }
  bool is_bare_sum() const;

  const OperatorType* type_;
  schema::QuantizedParam param_;
  Vars inputs_;
  Origin origin_;
  bool is_new_ = false;
};

}  // namespace graven::passes
