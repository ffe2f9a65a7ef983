#pragma once

#include "graph/real_dim.h"

// Float arithmetic with numbers such as 2, 0.5 or 1.5 rounds nothing until extents reach millions. As integer
// arithmetic it gives terms that can be compared: 2 * h, whether a Resize or a Concat made it.
namespace graven::importer {

// The extent times a Resize's scale, rounded down. Fixed and variable extents give the same.
Dim scaled_extent(Dim extent, double scale);

// With integer arithmetic in place of such float arithmetic.
Dim without_rounding(Dim dim);

// Whether the number is known to have no fraction.
bool is_whole(RealDim real);

}  // namespace graven::importer
