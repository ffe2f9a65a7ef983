#include "dnn/cpu/gemm/unpacked_simd.h"

#include <algorithm>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/gemm/unpacked_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// Other types and the fallback without vectors are not worth the size of more than one row at a time.
template <class T>
constexpr bool kHasTiles = std::is_same_v<T, float> && kLanes > 1;
// The rows of B that are combined together stay in the first-level cache. Memory serves this many as streams.
constexpr int64_t kHeldBytes = 16 << 10, kLeastHeldRows = 8;
constexpr int kDotColumns = kLanes > 1 ? 4 : 1;

template <class T>
HWY_INLINE void accumulate(VectorOf<T>& sum, VectorOf<T> a, VectorOf<T> b) {
  if constexpr (std::is_floating_point_v<T>) {
    add_product(sum, a, b);
  } else {
    sum = sum + a * b;
  }
}

// The rows of a block from `row` on, and its terms from `first` to before `last`.
struct Part {
  int64_t row, first, last;
};

// Takes one partial tile, or as many whole ones as fit, from `column` on, and gives the column after them.
template <class T, int kRows, int kVectors, class Access>
HWY_NOINLINE int64_t combine_tiles(const UnpackedBlock<T>& block, const Part& part, int64_t column,
                                   Access access) {
  constexpr int64_t kStep = kLanesOf<T>;
  const auto [row, first, last] = part;
  const int64_t a_stride = block.a_stride, a_step = block.a_column_stride, b_stride = block.b_stride;
  const int64_t out_stride = block.out_stride;
  const int64_t* offsets = block.b_offsets;
  const int64_t end = std::is_same_v<Access, Whole> ? block.n - kVectors * kStep + 1 : column + 1;
  for (; column < end; column += kVectors * kStep) {
    T* out = block.out + row * out_stride + column;
    VectorOf<T> sums[kRows][kVectors];
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const VectorOf<T> start =
          hn::Set(kTag<T>, block.row_starts != nullptr ? block.row_starts[row + r] : T{});
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = first > 0 || block.accumulates ? access.load(out + r * out_stride + v * kStep) : start;
    }
    const T* a = block.a + row * a_stride + first * a_step;
    const T* columns = block.b + column;
    for (int64_t k = first; k < last; ++k, a += a_step) {
      const T* b = columns + (offsets != nullptr ? offsets[k] : k * b_stride);
      VectorOf<T> terms[kVectors];
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const VectorOf<T> factor = hn::Set(kTag<T>, a[r * a_stride]);
        GRAVEN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (r == 0) terms[v] = access.load(b + v * kStep);
          accumulate<T>(sums[r][v], factor, terms[v]);
        }
      }
    }
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      access.store(sums[i / kVectors][i % kVectors], out + i / kVectors * out_stride + i % kVectors * kStep);
  }
  return column;
}

template <class T, int kRows>
HWY_INLINE void combine_across(const UnpackedBlock<T>& block, const Part& part) {
  int64_t column = 0;
  const auto take = [&]<int kVectors>() GRAVEN_INLINE_LAMBDA {
    if (block.n - column >= kVectors * kLanesOf<T>)
      column = combine_tiles<T, kRows, kVectors>(block, part, column, Whole{});
  };
  if constexpr (kHasTiles<T> && kRows == 1) take.template operator()<8>();
  if constexpr (kLanes > 1) take.template operator()<kRows == 4 ? 3 : 4>();
  if constexpr (kHasTiles<T> && !kHasMasks) take.template operator()<2>();
  if constexpr (kLanes == 1 || (kHasTiles<T> && !kHasMasks)) take.template operator()<1>();
  if constexpr (kLanesOf<T> > 1) {
    for (; column < block.n; column += kLanesOf<T>) {
      const Partial access{static_cast<size_t>(std::min(block.n - column, kLanesOf<T>))};
      combine_tiles<T, kRows, 1>(block, part, column, access);
    }
  }
}

template <class T>
void combine_rows(const UnpackedBlock<T>& block) {
  const int64_t row_bytes = block.n * int64_t{sizeof(T)};
  const bool is_held = block.b_offsets != nullptr || block.k * row_bytes <= kHeldBytes;
  const int64_t terms = is_held ? block.k : std::max(kHeldBytes / row_bytes, kLeastHeldRows);
  Part part{};
  do {
    part = {0, part.last, std::min(part.last + terms, block.k)};
    if constexpr (kHasTiles<T>) {
      for (; part.row + 4 <= block.m; part.row += 4) combine_across<T, 4>(block, part);
      for (; part.row + 2 <= block.m; part.row += 2) combine_across<T, 2>(block, part);
    }
    for (; part.row < block.m; ++part.row) combine_across<T, 1>(block, part);
  } while (part.last < block.k);
}

template <class T, int kCount>
HWY_INLINE void store_sums_of_lanes(const VectorOf<T> (&sums)[kCount], T* out) {
#if HWY_TARGET != HWY_SCALAR
  // Four vectors together take a third of the shuffles.
  if constexpr (std::is_same_v<T, float> && kCount == 4) {
    const auto fold = [](auto d, auto a, auto b) GRAVEN_INLINE_LAMBDA {
      const auto x = hn::BitCast(d, a), y = hn::BitCast(d, b);
      return hn::BitCast(kFloats, hn::InterleaveLower(d, x, y)) +
             hn::BitCast(kFloats, hn::InterleaveUpper(d, x, y));
    };
    HWY_ALIGN float quarters[kLanes];
    hn::Store(fold(kTag<uint64_t>, fold(kFloats, sums[0], sums[1]), fold(kFloats, sums[2], sums[3])), kFloats,
              quarters);
    const hn::Full128<float> four;
    auto total = hn::Load(four, quarters);
    for (int i = 4; i < kLanes; i += 4) total += hn::Load(four, quarters + i);
    return hn::StoreU(total, four, out);
  }
#endif
  GRAVEN_UNROLL
  for (int i = 0; i < kCount; ++i) out[i] = hn::GetLane(hn::SumOfLanes(kTag<T>, sums[i]));
}

template <class T, int kRows, int kColumns>
HWY_NOINLINE void dot_tiles(const UnpackedBlock<T>& block, int64_t row, int64_t column, int64_t end) {
  const int64_t k_count = block.k, a_stride = block.a_stride, b_stride = block.b_stride;
  for (; column < end; column += kColumns) {
    VectorOf<T> sums[kRows][kColumns];
    for_each_in(sums, [](VectorOf<T>& sum) GRAVEN_INLINE_LAMBDA { sum = hn::Zero(kTag<T>); });
    const auto add_terms = [&](const T* a, const T* b, auto access) GRAVEN_INLINE_LAMBDA {
      VectorOf<T> factors[kRows];
      GRAVEN_UNROLL
      for (int r = 0; r < kRows; ++r) factors[r] = access.load(a + r * a_stride);
      GRAVEN_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        const VectorOf<T> terms = access.load(b + c * b_stride);
        GRAVEN_UNROLL
        for (int r = 0; r < kRows; ++r) accumulate<T>(sums[r][c], factors[r], terms);
      }
    };
    for (const RunStart run : block.runs) {
      const T* a = block.a + row * a_stride + run.a;
      const T* b = block.b + column * b_stride + run.b;
      int64_t k = 0;
      for (; k + kLanesOf<T> <= k_count; k += kLanesOf<T>) add_terms(a + k, b + k, Whole{});
      if (kLanesOf<T> > 1 && k < k_count) add_terms(a + k, b + k, Partial{static_cast<size_t>(k_count - k)});
    }
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r)
      store_sums_of_lanes(sums[r], block.out + (row + r) * block.out_stride + column);
  }
}

template <class T>
void dot_rows(const UnpackedBlock<T>& block) {
  const auto take_tiles = [&](int64_t column, int64_t end) GRAVEN_INLINE_LAMBDA {
    int64_t row = 0;
    if constexpr (kHasTiles<T>) {
      for (; row + 3 <= block.m && block.m - row != 4; row += 3)
        dot_tiles<T, 3, kDotColumns>(block, row, column, end);
      for (; row + 2 <= block.m; row += 2) dot_tiles<T, 2, kDotColumns>(block, row, column, end);
    }
    for (; row < block.m; ++row) dot_tiles<T, 1, kDotColumns>(block, row, column, end);
  };
  if (block.n < kDotColumns) {
    for (int64_t row = 0; row < block.m; ++row) dot_tiles<T, 1, 1>(block, row, 0, block.n);
    return;
  }
  const int64_t tiled = block.n / kDotColumns * kDotColumns;
  const int64_t row_bytes = std::max<int64_t>(block.k, 1) * int64_t{sizeof(T)};
  const int64_t held = block.m == 1 ? tiled : (kHeldBytes / kDotColumns / row_bytes + 1) * kDotColumns;
  for (int64_t column = 0; column < tiled; column += held) take_tiles(column, std::min(column + held, tiled));
  // The last tile overlaps the one before.
  if (tiled < block.n) take_tiles(block.n - kDotColumns, block.n);
}

template <class T>
void finish(T* y, int64_t count, const T* bias, const T* addend, const BasicActivation<T>& activation) {
  const VectorOf<T> low = hn::Set(kTag<T>, activation.low), high = hn::Set(kTag<T>, activation.high);
  const auto finish_vector = [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    VectorOf<T> value = access.load(y + i);
    if (bias != nullptr) value += access.load(bias + i);
    if (addend != nullptr) value += access.load(addend + i);
    access.store(clamp(value, low, high), y + i);
  };
  if (bias != nullptr || addend != nullptr || activation.low != -INFINITY || activation.high != INFINITY) {
    int64_t i = 0;
    for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) finish_vector(i, Whole{});
    if (kLanesOf<T> > 1 && i < count) finish_vector(i, Partial{static_cast<size_t>(count - i)});
  }
  activation.finish(y, count);
}

template <class T>
constexpr UnpackedKernels<T> kernels_on() {
  if constexpr (std::is_floating_point_v<T>) return {combine_rows<T>, dot_rows<T>, finish<T>};
  return {combine_rows<T>, dot_rows<T>, nullptr};
}

}  // namespace

const auto* find_unpacked_kernels() {
  static constexpr std::tuple kKernels{kernels_on<float>(), kernels_on<double>(), kernels_on<uint32_t>(),
                                       kernels_on<uint64_t>()};
  return &kKernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_unpacked_kernels);

template <class T>
const UnpackedKernels<T>& unpacked_kernels() {
  return std::get<UnpackedKernels<T>>(*HWY_DYNAMIC_DISPATCH(find_unpacked_kernels)());
}

template const UnpackedKernels<float>& unpacked_kernels();
template const UnpackedKernels<double>& unpacked_kernels();
template const UnpackedKernels<uint32_t>& unpacked_kernels();
template const UnpackedKernels<uint64_t>& unpacked_kernels();

}  // namespace graven::dnn::cpu::simd
#endif
