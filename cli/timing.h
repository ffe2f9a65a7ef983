#pragma once

#include <vector>

#include "base/function_ref.h"

namespace graven::cli {

double milliseconds(FunctionRef<void()> action);

// The time of each repetition, without that of getting ready for it. There are at least three.
std::vector<double> repeat_for(double seconds, FunctionRef<void()> get_ready, FunctionRef<void()> action);

double quantile(std::vector<double> values, double share);

}  // namespace graven::cli
