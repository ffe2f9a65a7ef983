#pragma once

#include "importer/converter.h"

namespace graven::importer {

// A power of two to multiply x by, so that sums of its squares along the axes neither overflow nor vanish. It
// is 1 unless the largest magnitude there is extreme. The axes are kept.
Var scale_for_norm(Var x, const Axes& axes);

}  // namespace graven::importer
