#pragma once

#include <cstdint>
#include <string>

namespace graven::dnn::cpu {

// The cores that this process may use: its affinity, capped by a container's quota, without sibling threads.
int usable_cores();

// In bytes, per core.
struct CacheSizes {
  int64_t level1, level2;
};
const CacheSizes& cache_sizes();

std::string processor_name();

// Tells the core that this thread is spinning.
void relax();

// While it lives, this thread treats denormal floats as zero. Some processors take a hundred cycles for each,
// and in a sum of products they are below the rounding error.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t saved_;
};

}  // namespace graven::dnn::cpu
