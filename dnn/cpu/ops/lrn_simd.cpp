// A tile holds a few columns of all channels, with zeros around them, so that a window is a few shifted
// loads.
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"
#include "schema/neighborhood.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/lrn_simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "dnn/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// The elements of a window are `stride` apart. Both arrays have room for whole vectors.
void normalize_tile(const schema::LRNParam& param, const float* padded, int64_t stride, int64_t count,
                    float* y) {
  const int64_t taps = param.n;
  const Vector k = splat(static_cast<float>(param.k));
  const Vector alpha = splat(static_cast<float>(param.alpha));
  const Vector exponent = splat(static_cast<float>(-param.beta));
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector sum = splat(0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Vector neighbour = hn::LoadU(kFloats, padded + tap * stride + i);
      sum = hn::MulAdd(neighbour, neighbour, sum);
    }
    const Vector base = hn::MulAdd(sum, alpha, k);
    const Vector logarithm = hn::IfThenElse(hn::IsFinite(base), hn::Log(kFloats, base), base);
    const Vector x = hn::LoadU(kFloats, padded + (taps - 1) / 2 * stride + i);
    hn::StoreU(x * exp(logarithm * exponent), kFloats, y + i);
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu {
namespace simd {

HWY_EXPORT(normalize_tile);

namespace {

constexpr int64_t kSize = sizeof(float);

KernelPtr lrn(const Problem& problem) {
  const auto& param = problem.param.as<schema::LRNParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  // The base has a logarithm.
  const bool is_usual = param.k >= 1e-30 && param.alpha >= 0 && param.beta > 0 && param.n <= 2 * x.extent;
  if (!is_plain_float32(problem) || !is_usual) return nullptr;
  const int64_t width = std::min<int64_t>(x.inner, 64);
  const int64_t tiles = ceil_div(x.inner, width);
  WorkspaceLayout workspace;
  const int64_t slack = profile_of(problem).float_lanes;
  const auto padded = workspace.add<float>((x.extent + param.n - 1) * width + slack, threads_of(problem));
  const auto results = workspace.add<float>(x.extent * width + slack, threads_of(problem));
  const auto normalize = [=](const Call& call, int thread, int64_t start, int64_t columns) {
    // Rows that follow each other are copied as one.
    const int64_t rows = columns == x.inner ? 1 : x.extent;
    const int64_t count = x.extent * columns;
    const int64_t bytes = count / rows * kSize;
    float* inside = std::fill_n(padded.in(call, thread), (param.n - 1) / 2 * columns, 0.0F);
    std::fill_n(inside + count, param.n / 2 * columns + slack, 0.0F);
    copy_rows(call.in<std::byte>(0) + start * kSize, x.inner * kSize, reinterpret_cast<std::byte*>(inside),
              bytes, rows, bytes);
    HWY_DYNAMIC_DISPATCH(normalize_tile)(param, padded.in(call, thread), columns, count,
                                         results.in(call, thread));
    copy_rows(reinterpret_cast<std::byte*>(results.in(call, thread)), bytes,
              call.out<std::byte>() + start * kSize, x.inner * kSize, rows, bytes);
  };
  const auto run = [=](const Call& call) {
    pool_of(call.stream).for_ranges(x.outer * tiles, 4 * x.extent * width, [&](Range range, int thread) {
      for (int64_t tile = range.begin; tile < range.end; ++tile) {
        const int64_t column = tile % tiles * width;
        normalize(call, thread, tile / tiles * x.extent * x.inner + column,
                  std::min(width, x.inner - column));
      }
    });
  };
  return make_kernel(run, workspace.bytes());
}

}  // namespace
}  // namespace simd

Algorithms lrn_algorithms() {
  return {{"LRN", "vector", simd::lrn}};
}

}  // namespace graven::dnn::cpu
#endif
