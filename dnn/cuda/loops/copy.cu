#include "dnn/cuda/common/values.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/loops/copy.h"

namespace graven::dnn::cuda {
namespace {

// Whether each pair of positions is an aligned pair of neighbours.
bool walks_pairs(const Indexer& at) {
  const int last = at.rank - 1;
  return at.strides[last] == 1 && at.extents[last] % 2 == 0 && at.start % 2 == 0 &&
         std::all_of(at.strides, at.strides + last, [](int64_t stride) { return stride % 2 == 0; });
}

void join_pairs(Indexer& at) {
  at.start /= 2;
  at.extents[at.rank - 1] /= 2;
  for (int axis = 0; axis < at.rank - 1; ++axis) at.strides[axis] /= 2;
}

template <class T>
void copy_words(const Queue& queue, const StridedCopy& copy) {
  for_each(queue, copy.from_at.count(), [copy] __device__(int64_t i) {
    static_cast<T*>(copy.to)[copy.to_at(i)] = static_cast<const T*>(copy.from)[copy.from_at(i)];
  });
}

}  // namespace

void run(const Queue& queue, StridedCopy copy) {
  for (; copy.element_bytes < kVectorBytes && walks_pairs(copy.from_at) && walks_pairs(copy.to_at);
       copy.element_bytes *= 2) {
    join_pairs(copy.from_at);
    join_pairs(copy.to_at);
  }
  switch (copy.element_bytes) {
    case 1: return copy_words<Word<1>>(queue, copy);
    case 2: return copy_words<Word<2>>(queue, copy);
    case 4: return copy_words<Word<4>>(queue, copy);
    case 8: return copy_words<Word<8>>(queue, copy);
    default: return copy_words<Word<16>>(queue, copy);
  }
}

}  // namespace graven::dnn::cuda
