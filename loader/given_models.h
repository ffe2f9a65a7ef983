#pragma once

#include "base/function_ref.h"
#include "serialization/model_file.h"

// A runtime for given models has kernels for their nodes alone, so it refuses any other.
namespace graven {

// A hash of all that kernels depend on: the operator, its param and the types of its inputs. It leaves out
// names and the values of weights, so a model that is trained again keeps it.
std::string signature_of(const Node& node);

// The file that `load` gives, if this build was made for such a model. A full build takes any.
serialization::ModelFile load_if_given(FunctionRef<serialization::ModelFile()> load);

}  // namespace graven
