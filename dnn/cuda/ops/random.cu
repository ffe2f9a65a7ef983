#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/random.h"

namespace graven::dnn::cuda {

// In a recording, two nodes of one sequence may run at once.
void draw_key(const Queue& queue, uint64_t* generator, uint64_t* key) {
  for_each(queue, 1, [=] __device__(int64_t) {
    key[0] = generator[0];
    key[1] = atomicAdd(reinterpret_cast<unsigned long long*>(generator + 1), 1);
  });
}

}  // namespace graven::dnn::cuda
