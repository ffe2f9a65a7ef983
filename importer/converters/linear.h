#pragma once

#include "base/function_ref.h"
#include "importer/converter.h"
#include "schema/convolution.h"

// What the float and the quantised forms of Conv and MatMul share.
namespace graven::importer {

schema::ConvolutionParam convolution_param(NodeContext& node);

// As in NumPy, a vector is a row on the left and a column on the right, and that axis leaves the result.
Var product_of_matrices_or_vectors(Var a, Var b, FunctionRef<Var(Var a, Var b)> multiply);

}  // namespace graven::importer
