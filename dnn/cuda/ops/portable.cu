#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/portable.cuh"
#include "dnn/cuda/ops/portable.h"

namespace graven::dnn::cuda {
namespace {

template <class Real, class Functor>
void run_items(const Queue& queue, const Functor& functor, int64_t items,
               const portable::Operands& operands) {
  const Io<Real> io{operands, {queue.fault}};
  for_each(queue, items, [functor, io] __device__(int64_t item) { functor(io, item); });
}

}  // namespace

void run(const Queue& queue, const portable::Functor& any, int64_t items, const portable::Operands& operands,
         bool in_double) {
  std::visit(
      [&](const auto& functor) {
        in_double ? run_items<double>(queue, functor, items, operands)
                  : run_items<float>(queue, functor, items, operands);
      },
      any);
}

}  // namespace graven::dnn::cuda
