#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/operand.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

template <class T, int N>
void apply(const Queue& queue, const EpiloguePass& pass) {
  for_each(queue, pass.count / N, [pass] __device__(int64_t index) {
    const int64_t position = index * N;
    const Epilogue& epilogue = pass.epilogue;
    auto sum = load<T, N>(pass.y, position);
    if (epilogue.bias != nullptr) sum += load_broadcast<T, N>(epilogue.bias, pass.bias_at, position);
    finish<T>({nullptr, epilogue.z, epilogue.activation}, pass.y, position, 0, sum);
  });
}

}  // namespace

void run(const Queue& queue, const EpiloguePass& pass) {
  visit_any_lanes(pass.dtype, pass.epilogue.bias != nullptr ? run_length(pass.bias_at) : pass.count,
                  [&]<class T, int N>(T, Lanes<N>) { apply<T, N>(queue, pass); });
}

}  // namespace graven::dnn::cuda
