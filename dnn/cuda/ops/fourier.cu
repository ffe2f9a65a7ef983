// A line that fits stays in shared memory for all its steps. A longer one takes a launch for each.
#include <bit>

#include "dnn/cuda/common/convert.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/fourier.h"

namespace graven::dnn::cuda {
namespace {

template <class Real>
struct Line {
  using Value = Real;

  __device__ Line(const Fft& whole, int64_t index)
      : fft(whole), x_start(whole.plan.in.start(index)), y_start(whole.plan.out.start(index)) {}

  __device__ Complex<Real> load(int i) const {
    const int64_t at = x_start + i * fft.plan.in.stride;
    return {read(fft.x, at), fft.plan.in.is_complex ? read(fft.x, at + 1) : 0};
  }
  __device__ void store(int i, const Complex<Real>& y) const {
    const int64_t at = y_start + i * fft.plan.out.stride;
    write(at, y.re);
    if (fft.plan.out.is_complex) write(at + 1, y.im);
  }
  __device__ Real weight(int i) const { return read(fft.window, i); }

  __device__ Real read(const void* data, int64_t at) const {
    if (fft.dtype == DType::Float16) return __half2float(static_cast<const __half*>(data)[at]);
    if (fft.dtype == DType::Float32) return static_cast<const float*>(data)[at];
    return static_cast<const Real*>(data)[at];
  }
  __device__ void write(int64_t at, Real value) const {
    if (fft.dtype == DType::Float16) {
      static_cast<__half*>(fft.y)[at] = __float2half(static_cast<float>(value));
    } else if (fft.dtype == DType::Float32) {
      static_cast<float*>(fft.y)[at] = static_cast<float>(value);
    } else {
      static_cast<Real*>(fft.y)[at] = value;
    }
  }

  // The two buffers of the line change roles from step to step.
  __device__ void run(int step, Complex<Real>* buffers, int first, int stride) const {
    const FftPlan& plan = fft.plan;
    FftRun<Real, Line>{plan,
                       plan.steps[step],
                       static_cast<const Complex<Real>*>(fft.table),
                       *this,
                       buffers + step % 2 * plan.size,
                       buffers + (1 - step % 2) * plan.size}(first, stride);
  }

  const Fft& fft;
  int64_t x_start, y_start;
};

int64_t line_bytes(const Fft& fft) {
  return int64_t{2} * fft.plan.size * (fft.in_float64 ? sizeof(Complex<double>) : sizeof(Complex<float>));
}

template <class Real>
__global__ void __launch_bounds__(kBlockThreads)
    in_shared_memory(const __grid_constant__ Fft fft, int line_threads) {
  extern __shared__ double2 fft_buffers[];
  const int lines_per_block = kBlockThreads / line_threads;
  const int place = threadIdx.x / line_threads;
  Complex<Real>* buffers = reinterpret_cast<Complex<Real>*>(fft_buffers) + 2 * place * fft.plan.size;
  await_inputs();
  for (int64_t first = int64_t{blockIdx.x} * lines_per_block; first < fft.plan.lines;
       first += int64_t{gridDim.x} * lines_per_block) {
    const Line<Real> line(fft, first + place);
    for (int step = 0; step < fft.plan.step_count; ++step) {
      if (first + place < fft.plan.lines) line.run(step, buffers, threadIdx.x % line_threads, line_threads);
      __syncthreads();
    }
  }
}

template <class Real>
void transform(const Queue& queue, const Fft& fft) {
  const FftPlan& plan = fft.plan;
  if (workspace_for(fft, queue.hardware) == 0) {
    // A thread for each butterfly of radix 4.
    const int line_threads =
        std::min<int>(std::bit_ceil(static_cast<unsigned>(plan.size + 3) / 4), kBlockThreads);
    const int lines_per_block = kBlockThreads / line_threads;
    const int shared_bytes = static_cast<int>(lines_per_block * line_bytes(fft));
    return launch(queue, in_shared_memory<Real>,
                  {blocks_for(plan.lines, lines_per_block), kBlockThreads, shared_bytes}, fft, line_threads);
  }
  for (int step = 0; step < plan.step_count; ++step) {
    const int items = plan.steps[step].items;
    for_each(queue, plan.lines * items, [fft, step, items] __device__(int64_t index) {
      const int64_t line = index / items;
      Complex<Real>* buffers = static_cast<Complex<Real>*>(fft.workspace) + 2 * line * fft.plan.size;
      Line<Real>(fft, line).run(step, buffers, static_cast<int>(index % items), items);
    });
  }
}

}  // namespace

int64_t workspace_for(const Fft& fft, const Hardware& hardware) {
  return line_bytes(fft) <= hardware.shared_bytes ? 0 : fft.plan.lines * line_bytes(fft);
}

void run(const Queue& queue, const Fft& fft) {
  fft.in_float64 ? transform<double>(queue, fft) : transform<float>(queue, fft);
}

}  // namespace graven::dnn::cuda
