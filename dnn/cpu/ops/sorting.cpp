// TopK and SortRows. Elements of any type first become integer keys, and the least keys are wanted.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/key_sort.h"
#include "dnn/cpu/ops/selection_simd.h"
#include "dnn/geometry.h"
#include "schema/selection.h"

namespace graven::dnn::cpu {
namespace {

// So many keys are made at a time, and stay in the first-level cache.
constexpr int64_t kBlock = 512;

template <class Key>
class KeyMaker {
 public:
  KeyMaker(DType dtype, bool descends)
      : kernels(simd::selection_kernels().of_keys<Key>()), order_(dtype, descends) {}

  // The elements are `stride` apart. Unless that is 1, they are at most a block.
  void make(const std::byte* first, int64_t stride, int64_t count, Key* keys) const {
    if (stride == 1) return kernels.make(first, count, order_, keys);
    alignas(Key) std::byte dense[kBlock * sizeof(Key)];
    copy_rows(first, stride * order_.size, dense, order_.size, count, order_.size);
    kernels.make(dense, count, order_, keys);
  }

  const simd::KeyKernels<Key>& kernels;

 private:
  simd::KeyOrder order_;
};

template <class Key>
class TopK final : public Kernel {
 public:
  explicit TopK(const Problem& problem) : TopK(problem, problem.param.as<schema::TopKParam>()) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    pool_of(call.stream).for_ranges(x_.lines(), x_.extent + 40 * (k_ - 1), [&](Range lines, int thread) {
      while (lines.begin < lines.end)
        lines.begin += goes_across() ? select_across(call, lines) : select_along(call, lines.begin, thread);
    });
  }

 private:
  TopK(const Problem& problem, const schema::TopKParam& param)
      : maker_(problem.inputs[0].dtype, param.largest),
        x_(split_at(problem.inputs[0].shape, param.axis)),
        y_(split_at(problem.outputs[0].shape, param.axis)),
        k_(y_.extent),
        size_(size_of(problem.inputs[0].dtype)),
        capacity_(std::min(x_.extent + 1, 2 * k_)),
        candidates_(workspace_.add<KeyedIndex>(2 * capacity_, threads_of(problem))) {}

  // Whether a vector holds one element each of several lines.
  bool goes_across() const {
    constexpr int64_t kLeastLines = 8, kMostPlaces = 16;
    const bool is_short = x_.extent < (k_ == 1 ? 24 : 64);
    return k_ <= kMostPlaces && x_.extent <= INT32_MAX && x_.lines() >= kLeastLines &&
           (x_.inner >= kLeastLines || is_short);
  }

  // Does the first few of the lines, and says how many.
  int64_t select_across(const Call& call, Range lines) const {
    constexpr int64_t kRoom = 2 * kBlock;
    Key keys[kBlock + simd::kKeySlack], least[kRoom], rows[kRoom];
    const int64_t width = std::min(kBlock, kRoom / k_ / simd::kKeySlack * simd::kKeySlack);
    const int64_t stride = x_.inner == 1 ? x_.extent : 1;
    const int64_t evenly_spaced = x_.inner == 1 ? lines.size() : x_.inner - lines.begin % x_.inner;
    const int64_t count = std::min({width, lines.size(), evenly_spaced});
    const std::byte* x = call.in<std::byte>(0) + x_.line_start(lines.begin) * size_;
    for (int64_t row = 0; row < x_.extent; ++row) {
      maker_.make(x + row * x_.inner * size_, stride, count, keys);
      maker_.kernels.insert(keys, count, static_cast<Key>(row), {least, rows, k_, width});
    }
    const int64_t out_stride = x_.inner == 1 ? k_ : 1;
    for (int64_t place = 0; place < k_; ++place) {
      const int64_t start = y_.line_start(lines.begin) + place * x_.inner;
      write(call, count, start, out_stride, x, stride,
            [&](int64_t line) { return rows[place * width + line]; });
    }
    return count;
  }

  // Result i goes to `start` + i * `out_stride`, and is element index_of(i) of the line at x + i *
  // `x_stride`.
  template <class IndexOf>
  void write(const Call& call, int64_t count, int64_t start, int64_t out_stride, const std::byte* x,
             int64_t x_stride, IndexOf index_of) const {
    const int64_t size = size_;
    const int64_t inner = x_.inner;
    auto* values = call.out<std::byte>();
    auto* indices = call.out<int64_t>(1);
    for (int64_t i = 0, at = start; i < count; ++i, at += out_stride) {
      indices[at] = index_of(i);
      const std::byte* from = x + (i * x_stride + indices[at] * inner) * size;
      size == sizeof(Key) ? std::memcpy(values + at * size, from, sizeof(Key))
                          : std::memcpy(values + at * size, from, size);
    }
  }

  int64_t select_along(const Call& call, int64_t line, int thread) const {
    const std::byte* x = call.in<std::byte>(0) + x_.line_start(line) * size_;
    KeyedIndex* best = candidates_.in(call, thread);
    k_ == 1 ? find_least(x, *best) : find_several(x, best);
    write(call, k_, y_.line_start(line), x_.inner, x, 0, [&](int64_t place) { return best[place].index; });
    return 1;
  }

  // Calls visit(keys, the first one's index, their count) along a line.
  template <class Visit>
  void for_each_block(const std::byte* x, Visit visit) const {
    Key keys[kBlock + simd::kKeySlack];
    for (int64_t first = 0; first < x_.extent; first += kBlock) {
      const int64_t count = std::min(kBlock, x_.extent - first);
      maker_.make(x + first * x_.inner * size_, x_.inner, count, keys);
      visit(keys, first, count);
    }
  }

  void find_least(const std::byte* x, KeyedIndex& best) const {
    best = {std::numeric_limits<Key>::max(), 0};
    for_each_block(x, [&](const Key* keys, int64_t first, int64_t count) {
      const Key least = maker_.kernels.least(keys, count);
      if (least < best.key) best = {least, first + maker_.kernels.first_below(keys, count, least + 1)};
    });
  }

  // Whenever there are 2k candidates the worse half goes, and only a key that beats the rest is one again.
  void find_several(const std::byte* x, KeyedIndex* candidates) const {
    int64_t size = 0;
    bool has_bound = false;
    const auto sort = [&] { sort_by_key({candidates, candidates + size}, candidates + capacity_); };
    for_each_block(x, [&](const Key* keys, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        if (has_bound) {
          i += maker_.kernels.first_below(keys + i, count - i, static_cast<Key>(candidates[k_ - 1].key));
          if (i == count) return;
        }
        candidates[size++] = {keys[i], first + i};
        if (size < capacity_) continue;
        sort();
        size = k_;
        has_bound = true;
      }
    });
    sort();
  }

  KeyMaker<Key> maker_;
  AxisSplit x_, y_;
  int64_t k_, size_, capacity_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<KeyedIndex> candidates_;
};

// Column by column, each group of rows that are equal so far is sorted.
template <class Key>
class SortRows final : public Kernel {
 public:
  explicit SortRows(const Problem& problem)
      : maker_(problem.inputs[0].dtype, false),
        x_(problem.inputs[0]),
        rows_(x_.shape[0]),
        keys_(workspace_.add<Key>(x_.count() + simd::kKeySlack)),
        entries_(workspace_.add<KeyedIndex>(2 * rows_)) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    Key* keys = keys_.in(call);
    maker_.make(call.in<std::byte>(0), 1, x_.count(), keys);
    KeyedIndex* entries = entries_.in(call);
    bool* is_new = call.out<bool>(1);
    for (int64_t row = 0; row < rows_; ++row) {
      entries[row].index = row;
      is_new[row] = row == 0;
    }
    const int64_t width = x_.shape[1];
    for (int64_t column = 0, groups = 1; column < width && groups < rows_; ++column) {
      for (int64_t begin = 0, end = 0; begin < rows_; begin = end) {
        end = std::find(is_new + begin + 1, is_new + rows_, true) - is_new;
        for (int64_t i = begin; i < end; ++i) entries[i].key = keys[entries[i].index * width + column];
        sort_by_key({entries + begin, entries + end}, entries + rows_);
        for (int64_t i = begin + 1; i < end; ++i) {
          is_new[i] = entries[i].key != entries[i - 1].key;
          groups += is_new[i] ? 1 : 0;
        }
      }
    }
    for (int64_t row = 0; row < rows_; ++row) call.out<int64_t>()[row] = entries[row].index;
  }

 private:
  KeyMaker<Key> maker_;
  TensorDesc x_;
  int64_t rows_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<Key> keys_;
  WorkspaceLayout::Part<KeyedIndex> entries_;
};

template <template <class> class K>
KernelPtr create_on_keys(const Problem& problem) {
  const DType dtype = problem.inputs[0].dtype;
  if (dtype == DType::Bool) return nullptr;
  if (size_of(dtype) == sizeof(int64_t)) return std::make_unique<K<int64_t>>(problem);
  return std::make_unique<K<int32_t>>(problem);
}

}  // namespace

Algorithms sorting_algorithms() {
  return {{"SortRows", "keys", create_on_keys<SortRows>}, {"TopK", "keys", create_on_keys<TopK>}};
}

}  // namespace graven::dnn::cpu
