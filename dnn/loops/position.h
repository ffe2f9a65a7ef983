#pragma once

#include <vector>

#include "dnn/loops/nest.h"

namespace graven::dnn::loops {

// The divisor is positive.
constexpr int64_t floor_divide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// An index as a sum of terms with known ranges, which is what lets most divisions be done ahead of time.
struct Position {
  // stride * value, where the value is at least 0 and below the extent.
  struct Term {
    Value value;
    int64_t extent, stride;

    bool operator==(const Term&) const = default;
  };

  int64_t start = 0;
  std::vector<Term> terms;  // By their values.

  // A value that is below `extent`.
  static Position of(Value value, int64_t extent);

  int64_t least() const;
  int64_t most() const;
  bool operator==(const Position&) const = default;
};

Position operator+(Position a, const Position& b);
Position operator+(Position position, int64_t distance);
Position operator*(Position position, int64_t factor);

}  // namespace graven::dnn::loops
