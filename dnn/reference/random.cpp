#include "dnn/random_key.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

void draw(const Call& call, uint64_t* generator) {
  call.out<uint64_t>()[0] = generator[0];
  call.out<uint64_t>()[1] = generator[1]++;
}

}  // namespace

// The CPU's only one, since timing it against a rival would draw numbers.
Algorithms random_algorithms() {
  return {row("RandomKey", create_if_supported<RandomKeyKernel<draw>>)};
}

}  // namespace graven::dnn::reference
