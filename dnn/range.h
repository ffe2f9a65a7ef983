#pragma once

#include <cstdint>

namespace graven::dnn {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

}  // namespace graven::dnn
