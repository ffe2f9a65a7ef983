// A task takes a few columns of one state through all tokens, so that they stay in the first-level cache.
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"
#include "dnn/linear_attention_geometry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/attention/linear_attention_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum LinearAttentionGeometry::Input;
using enum LinearAttentionGeometry::Output;

// `state` counts through the batch.
template <int kVectors, class Access>
void scan(const LinearAttentionGeometry& g, const Call& call, int64_t state, int64_t column, Access access) {
  const auto each = [](auto action) GRAVEN_INLINE_LAMBDA {
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) action(v, v * kLanes);
  };
  const int64_t head = state % g.heads;
  const int64_t rows = g.key_size;
  const int64_t stride = g.value_size;
  float* s = call.out<float>(LastState) + state * g.state_size() + column;
  const auto copy_columns = [&](const float* from, float* to) GRAVEN_INLINE_LAMBDA {
    for (int64_t i = 0; i < rows; ++i, from += stride, to += stride)
      each([&](int, int64_t at) GRAVEN_INLINE_LAMBDA { access.store(access.load(from + at), to + at); });
  };
  // Adds the rows of the state, each times factor(i).
  const auto add_rows = [&](Vector(&sums)[kVectors], auto factor) GRAVEN_INLINE_LAMBDA {
    each([&](int v, int64_t) GRAVEN_INLINE_LAMBDA { sums[v] = splat(0); });
    for (int64_t i = 0; i < rows; ++i) {
      each([&](int v, int64_t at) GRAVEN_INLINE_LAMBDA {
        sums[v] = hn::MulAdd(access.load(s + i * stride + at), splat(factor(i)), sums[v]);
      });
    }
  };
  copy_columns(call.in<float>(State) + state * g.state_size() + column, s);

  for (int64_t token = state / g.heads * g.tokens, end = token + g.tokens; token < end; ++token) {
    const int64_t step = token * g.heads + head;
    const float* key = call.in<float>(K) + g.key_at(token, head);
    const float* decay = call.in<float>(Decay) + step * g.decay_size;
    const int64_t decay_stride = g.decay_stride();
    Vector update[kVectors];
    Vector sums[kVectors];
    each([&](int v, int64_t at) GRAVEN_INLINE_LAMBDA {
      update[v] = access.load(call.in<float>(V) + step * stride + column + at);
    });
    if (g.has_beta) {
      add_rows(sums, [&](int64_t i) GRAVEN_INLINE_LAMBDA { return key[i] * decay[i * decay_stride]; });
      each([&](int v, int64_t) GRAVEN_INLINE_LAMBDA {
        update[v] = splat(call.in<float>(Beta)[step]) * (update[v] - sums[v]);
      });
    }
    for (int64_t i = 0; i < rows; ++i) {
      const Vector kept = splat(decay[i * decay_stride]);
      const Vector written = splat(key[i]);
      float* row = s + i * stride;
      each([&](int v, int64_t at) GRAVEN_INLINE_LAMBDA {
        access.store(hn::MulAdd(written, update[v], access.load(row + at) * kept), row + at);
      });
    }
    if (g.keeps_states) copy_columns(s, call.out<float>(States) + step * g.state_size() + column);
    for (int64_t reader = 0; reader < g.readers; ++reader) {
      const float* query = call.in<float>(Q) + g.query_at(token, head, reader);
      float* y = call.out<float>(Y) + g.y_at(token, head, reader) + column;
      add_rows(sums, [&](int64_t i) GRAVEN_INLINE_LAMBDA { return query[i]; });
      each([&](int v, int64_t at) GRAVEN_INLINE_LAMBDA { access.store(sums[v], y + at); });
    }
  }
}

void scan_columns(const LinearAttentionGeometry& g, const Call& call, int64_t state, Range columns) {
  constexpr int kVectors = 4;
  int64_t column = columns.begin;
  for (; column + kVectors * kLanes <= columns.end; column += kVectors * kLanes)
    scan<kVectors>(g, call, state, column, Whole{});
  for (; column < columns.end; column += kLanes)
    scan<1>(g, call, state, column, Partial{static_cast<size_t>(std::min(kLanes, columns.end - column))});
}

}  // namespace

auto find_scan_columns() {
  return &scan_columns;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu {
namespace simd {
namespace {

HWY_EXPORT(find_scan_columns);

KernelPtr linear_attention(const Problem& problem) {
  constexpr int64_t kTaskColumns = 64;
  if (problem.outputs[0].dtype != DType::Float32) return nullptr;
  return make_kernel([g = linear_attention_geometry(problem),
                      scan = HWY_DYNAMIC_DISPATCH(find_scan_columns)()](const Call& call) {
    const int64_t slices = ceil_div(g.value_size, kTaskColumns);
    pool_of(call.stream).for_each(g.batch * g.heads * slices, [&](int64_t task, int) {
      const FlushDenormals flush;
      const int64_t first = task % slices * kTaskColumns;
      scan(g, call, task / slices, {first, std::min(first + kTaskColumns, g.value_size)});
    });
  });
}

}  // namespace
}  // namespace simd

Algorithms linear_attention_algorithms() {
  return {{"LinearAttention", "columns", simd::linear_attention}};
}

}  // namespace graven::dnn::cpu
#endif
