#pragma once

#include <optional>

#include "dnn/algorithm.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::loops {

// For an operator that shows one element of its only input at each position, by strides alone: a transpose, a
// slice, a broadcast, or a resize that repeats each pixel.
std::optional<Indexer> strided_move(const Problem& problem);

// Output pixel p of a linear resize lies at input pixel (step * p + start) / denominator - 1.
struct LinearSampling {
  int64_t step, start, denominator;
};

// Empty unless the Resize weighs the two nearest pixels, at such positions and within the first and last
// pixel's reach.
std::optional<LinearSampling> linear_sampling(const Problem& problem);

}  // namespace graven::dnn::loops
