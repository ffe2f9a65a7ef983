#pragma once

#include <optional>

#include "dnn/algorithm.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

namespace graven::dnn {

// Nodes after a float result that its kernel takes in: activation(result + bias + addend). Their operands are
// inputs of the Call, or 0 if absent.
struct FloatEpilogue {
  int bias_input = 0, addend_input = 0;
  schema::Activation activation;
};

std::optional<schema::Activation> unary_activation(schema::ElemwiseMode mode);

// The steps of an elementwise node that reads the product as input `source`, if they are those of an
// epilogue. Its inputs follow those of the product.
std::optional<FloatEpilogue> epilogue_of(const Problem& product, const Problem& node, size_t source);

}  // namespace graven::dnn
