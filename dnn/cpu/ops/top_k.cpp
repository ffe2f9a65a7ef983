// Elements of any type first become integer keys, and the least keys are wanted.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/key_sort.h"
#include "dnn/cpu/ops/selection_simd.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/geometry.h"
#include "schema/selection.h"

namespace graven::dnn::cpu {
namespace {

// So many keys are made at a time, and stay in the first-level cache.
constexpr int64_t kBlock = 512;

class TopK : public Kernel {
 public:
  int64_t workspace_bytes() const override { return workspace_.bytes(); }

 protected:
  TopK(const Problem& problem, const schema::TopKParam& param)
      : keys_(simd::selection_kernels().keys_for(problem.inputs[0].dtype)),
        order_(problem.inputs[0].dtype, param.largest),
        x_(split_at(problem.inputs[0].shape, param.axis)),
        y_{x_.outer, problem.dims[0], x_.inner} {}

  // For `count` results, whose indices are written already. They lie at `first_out` and on, `out_stride`
  // apart, and their lines start at `first_line` and on, `line_stride` apart.
  void copy_values(const Call& call, int64_t count, int64_t first_out, int64_t out_stride, int64_t first_line,
                   int64_t line_stride) const {
    const int64_t size = order_.size;
    const int64_t inner = x_.inner;
    const auto* x = call.in<std::byte>(0);
    auto* values = call.out<std::byte>();
    const auto* indices = call.out<int64_t>(1);
    for (int64_t i = 0, at = first_out; i < count; ++i, at += out_stride) {
      const std::byte* from = x + (first_line + i * line_stride + indices[at] * inner) * size;
      size == sizeof(float) ? std::memcpy(values + at * size, from, sizeof(float))
                            : std::memcpy(values + at * size, from, size);
    }
  }

  const simd::KeyKernels& keys_;
  simd::KeyOrder order_;
  AxisSplit x_, y_;
  WorkspaceLayout workspace_;
};

// A vector holds neighbouring elements of one line.
class AlongLines final : public TopK {
 public:
  AlongLines(const Problem& problem, const schema::TopKParam& param)
      : TopK(problem, param),
        room_(std::min(x_.extent + 1, 2 * y_.extent + kBlock)),
        candidates_(workspace_.add<KeyedIndex>(2 * room_, threads_of(problem))) {}

  void run(const Call& call) override {
    const int64_t k = y_.extent;
    pool_of(call.stream).for_ranges(x_.lines(), x_.extent + 40 * k, [&](Range lines, int thread) {
      KeyedIndex* best = candidates_.in(call, thread);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        const int64_t from = x_.line_start(line);
        const int64_t to = y_.line_start(line);
        const std::byte* x = call.in<std::byte>(0) + from * order_.size;
        if (k == 1) {
          find_least(x, *best);
        } else if (k > kMostInserted || !find_few(x, best)) {
          find_several(x, best);
        }
        for (int64_t place = 0; place < k; ++place)
          call.out<int64_t>(1)[to + place * y_.inner] = best[place].index;
        copy_values(call, k, to, y_.inner, from, 0);
      }
    });
  }

 private:
  static constexpr int64_t kMostInserted = 32;

  // Calls visit(keys, the first one's index, their count) along a line.
  template <class Visit>
  void for_each_block(const std::byte* x, Visit visit) const {
    alignas(int64_t) std::byte dense[kBlock * sizeof(int64_t)],
        keys[(kBlock + simd::kKeySlack) * sizeof(int64_t)];
    const int64_t stride = x_.inner * order_.size;
    for (int64_t first = 0; first < x_.extent; first += kBlock) {
      const int64_t count = std::min(kBlock, x_.extent - first);
      if (x_.inner > 1) copy_rows(x + first * stride, stride, dense, order_.size, count, order_.size);
      keys_.make(x_.inner > 1 ? dense : x + first * stride, count, order_, keys);
      visit(keys, first, count);
    }
  }

  void find_least(const std::byte* x, KeyedIndex& best) const {
    best = {keys_.size == sizeof(int32_t) ? INT32_MAX : INT64_MAX, 0};
    for_each_block(x, [&](const std::byte* keys, int64_t first, int64_t count) {
      const int64_t least = keys_.least(keys, count);
      if (least < best.key) best = {least, first + keys_.first_below(keys, count, least + 1)};
    });
  }

  // Keeps the best k in order. It gives up on a line where new ones keep coming.
  bool find_few(const std::byte* x, KeyedIndex* best) const {
    constexpr int64_t kMostInsertionsPerPlace = 16;
    const int64_t k = y_.extent;
    int64_t insertions = 0;
    const auto goes_on = [&] { return insertions < kMostInsertionsPerPlace * k; };
    for_each_block(x, [&](const std::byte* keys, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count && goes_on(); ++i) {
        if (insertions >= k) i += keys_.first_below(keys + i * keys_.size, count - i, best[k - 1].key);
        if (i == count) return;
        const KeyedIndex entry{keys_.at(keys, i), first + i};
        int64_t place = std::min(insertions++, k - 1);
        for (; place > 0 && best[place - 1].key > entry.key; --place) best[place] = best[place - 1];
        best[place] = entry;
      }
    });
    return goes_on();
  }

  // Whenever there are 2k candidates the worse half goes, and only a key that beats the rest is one again. If
  // that keeps happening, as in a line that is sorted the wrong way, more are collected each time.
  void find_several(const std::byte* x, KeyedIndex* candidates) const {
    constexpr int64_t kUsualCuts = 24;
    const int64_t k = y_.extent;
    int64_t size = 0;
    int64_t cuts = 0;
    const auto sort = [&] { sort_by_key({candidates, candidates + size}, candidates + room_); };
    for_each_block(x, [&](const std::byte* keys, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        if (cuts > 0 && keys_.at(keys, i) >= candidates[k - 1].key) {
          i += keys_.first_below(keys + i * keys_.size, count - i, candidates[k - 1].key);
          if (i == count) return;
        }
        candidates[size++] = {keys_.at(keys, i), first + i};
        if (size < (cuts < kUsualCuts ? 2 * k : room_)) continue;
        sort();
        size = k;
        ++cuts;
      }
    });
    sort();
  }

  int64_t room_;
  WorkspaceLayout::Part<KeyedIndex> candidates_;
};

// A vector holds one element each of several lines. Where the axes behind are too short for that, several
// slabs of (extent, inner) are transposed first.
class AcrossLines final : public TopK {
 public:
  static constexpr int64_t kMostPlaces = 16, kLargestSlab = 1024, kLeastLanes = 8;

  AcrossLines(const Problem& problem, const schema::TopKParam& param, bool transposes)
      : TopK(problem, param),
        width_(std::min(kBlock, 2 * kBlock / y_.extent / simd::kKeySlack * simd::kKeySlack)),
        slab_(x_.extent * x_.inner),
        slabs_(transposes ? std::min(kLeastLanes * kLargestSlab / slab_, width_ / x_.inner) : 0) {
    const int64_t keys = (transposes ? slabs_ * slab_ : width_) + simd::kKeySlack;
    made_ = workspace_.add<std::byte>(keys * keys_.size, threads_of(problem));
    transposed_ = workspace_.add<std::byte>(keys * keys_.size, threads_of(problem));
  }

  void run(const Call& call) override {
    const int64_t blocks = ceil_div(x_.inner, width_);
    const int64_t tasks = slabs_ > 0 ? ceil_div(x_.outer, slabs_) : x_.outer * blocks;
    pool_of(call.stream)
        .for_ranges(tasks, x_.lines() / tasks * x_.extent * y_.extent, [&](Range range, int thread) {
          int64_t least[2 * kBlock], rows[2 * kBlock];
          const simd::Ranking ranking{least, rows, y_.extent, width_};
          for (int64_t task = range.begin; task < range.end; ++task) {
            slabs_ > 0 ? rank_slabs(call, thread, task * slabs_, ranking)
                       : rank_columns(call, thread, task / blocks, task % blocks * width_, ranking);
          }
        });
  }

 private:
  void rank_columns(const Call& call, int thread, int64_t outer, int64_t column,
                    const simd::Ranking& ranking) const {
    const int64_t count = std::min(width_, x_.inner - column);
    std::byte* keys = made_.in(call, thread);
    for (int64_t row = 0; row < x_.extent; ++row) {
      keys_.make(call.in<std::byte>(0) + (outer * slab_ + row * x_.inner + column) * order_.size, count,
                 order_, keys);
      keys_.insert(keys, count, row, ranking);
    }
    write(call, ranking, {0, count}, outer * x_.inner + column, false);
  }

  void rank_slabs(const Call& call, int thread, int64_t outer, const simd::Ranking& ranking) const {
    const int64_t slabs = std::min(slabs_, x_.outer - outer);
    std::byte* keys = transposed_.in(call, thread);
    keys_.make(call.in<std::byte>(0) + outer * slab_ * order_.size, slabs * slab_, order_,
               made_.in(call, thread));
    const auto transpose = [&]<class T>(simd::TransposeFunction<T> function) {
      function(reinterpret_cast<T*>(made_.in(call, thread)), slab_, reinterpret_cast<T*>(keys), slabs, slabs,
               slab_);
    };
    keys_.size == sizeof(float) ? transpose(transpose_narrow_) : transpose(transpose_wide_);
    const int64_t count = x_.inner * slabs;
    for (int64_t row = 0; row < x_.extent; ++row)
      keys_.insert(keys + row * count * keys_.size, count, row, ranking);
    for (int64_t column = 0; column < x_.inner; ++column)
      write(call, ranking, {column * slabs, (column + 1) * slabs}, outer * x_.inner + column, true);
  }

  // These lanes of the ranking are `line` and the next ones, or those in its place in the next slabs.
  void write(const Call& call, const simd::Ranking& ranking, Range lanes, int64_t line,
             bool steps_by_slab) const {
    const simd::KeyKernels keys = keys_;
    const int64_t stride = steps_by_slab ? y_.extent * y_.inner : 1;
    for (int64_t place = 0; place < y_.extent; ++place) {
      const int64_t start = y_.line_start(line) + place * y_.inner;
      int64_t* indices = call.out<int64_t>(1) + start;
      const int64_t first = place * width_ + lanes.begin;
      for (int64_t i = 0; i < lanes.size(); ++i) indices[i * stride] = keys.at(ranking.rows, first + i);
      copy_values(call, lanes.size(), start, stride, x_.line_start(line), steps_by_slab ? slab_ : 1);
    }
  }

  int64_t width_;         // Lines in a ranking.
  int64_t slab_, slabs_;  // Its elements, and how many are transposed at once, if any.
  WorkspaceLayout::Part<std::byte> made_, transposed_;
  simd::TransposeFunction<float> transpose_narrow_ = simd::transpose_function<float>();
  simd::TransposeFunction<double> transpose_wide_ = simd::transpose_function<double>();
};

KernelPtr top_k(const Problem& problem) {
  if (problem.inputs[0].dtype == DType::Bool) return nullptr;
  const auto& param = problem.param.as<schema::TopKParam>();
  const AxisSplit x = split_at(problem.inputs[0].shape, param.axis);
  const int64_t k = problem.dims[0];
  const bool is_short = x.inner > 1 || x.extent < (k == 1 ? 64 : 256);
  const bool transposes = is_short && x.inner < 4 * AcrossLines::kLeastLanes &&
                          x.outer >= AcrossLines::kLeastLanes &&
                          x.extent * x.inner <= AcrossLines::kLargestSlab;
  if (k <= AcrossLines::kMostPlaces && x.extent <= INT32_MAX &&
      (transposes || x.inner >= AcrossLines::kLeastLanes))
    return std::make_unique<AcrossLines>(problem, param, transposes);
  return std::make_unique<AlongLines>(problem, param);
}

}  // namespace

Algorithms top_k_algorithms() {
  return {{"TopK", "keys", top_k}};
}

}  // namespace graven::dnn::cpu
