#pragma once

#include "importer/converter.h"

namespace graven::importer {

// What to divide x by, so that sums of its squares along the axes neither overflow nor vanish: the largest
// magnitude there if that is extreme and finite, and else 1. The axes are kept.
Var scale_for_norm(Var x, const Axes& axes);

}  // namespace graven::importer
