#pragma once

#include "dnn/algorithm.h"

namespace graven::dnn {

// Whether the last thing that a problem does is to turn its negative results into zeros.
bool rectifies(const Problem& problem);

}  // namespace graven::dnn
