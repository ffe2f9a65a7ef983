#pragma once

#include "dnn/algorithm.h"
#include "dnn/math/attention.h"

namespace graven::dnn {

AttentionGeometry attention_geometry(const Problem& problem);

}  // namespace graven::dnn
