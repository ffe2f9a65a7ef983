#include "dnn/cpu/attention/unpacked_attention.h"

#include <numeric>

#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/attention/flash_attention.h"
#include "dnn/cpu/gemm/unpacked_simd.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/primitives.h"

namespace graven::dnn::cpu {
namespace {

// Asks for the bytes of some rows in the order of their addresses, which memory serves fastest.
struct Prefetcher {
  void advance(int64_t bytes) {
    constexpr int64_t kLineBytes = 64;
    for (; bytes > 0; bytes -= kLineBytes) {
      __builtin_prefetch(row + column, 0, 2);
      column += kLineBytes;
      if (column >= width) row += stride, column = 0;
    }
  }

  const std::byte* row;
  int64_t width, stride, column = 0;
};

// For few queries, as in decoding. It reads the keys and values where they lie, once for all heads that share
// them. Where the heads of a key lie side by side a task takes several, so that it reads memory in order.
class UnpackedAttention final : public FlashAttention {
 public:
  explicit UnpackedAttention(const Problem& problem, DType keys_and_values = DType::Float32)
      : FlashAttention(problem, split_of(attention_geometry(problem), threads_of(problem)), keys_and_values) {
  }

 private:
  static constexpr int64_t kLeastKeysOfPart = 32, kTasksThatEvenOut = 4;
  // With so few rows to a key head, memory sets the pace. A few keys of all heads are then read at a time,
  // while the next few are fetched.
  static constexpr int64_t kMostStreamingRows = 8, kKeysTogether = 8;
  static constexpr int64_t kMostWidenedKeys = 32;

  static Split split_of(const AttentionGeometry& g, int64_t threads) {
    const int64_t sharing_heads = g.heads / g.key_heads;
    int64_t key_heads = g.k.head < g.k.row && g.v.head < g.v.row ? g.key_heads : 1;
    while (key_heads > 1 &&
           (g.key_heads % key_heads != 0 || key_heads * sharing_heads * g.queries > kMostRows))
      --key_heads;
    const int64_t tasks = g.batch * g.key_heads / key_heads;
    const int64_t even_parts = tasks < kTasksThatEvenOut * threads ? threads / std::gcd(tasks, threads) : 1;
    const bool has_few_rows = sharing_heads * g.queries <= kMostRows;
    return {.group_heads = key_heads * sharing_heads,
            .row_unit = key_heads > 1 ? key_heads * sharing_heads * g.queries : 1,
            .key_parts = has_few_rows ? std::clamp<int64_t>(g.keys / kLeastKeysOfPart, 1, even_parts) : 1};
  }

  void begin(const Task& task) override {
    for_each_row(task, [&](int64_t i, int64_t head, int64_t query) {
      std::copy_n(task.call.in<float>(g.q.input) + g.q.at(task.sample, head, query), g.size,
                  gathered_.in(task.call, task.thread) + i * g.size);
    });
  }

  // Calls visit(the task's rows of one key head, some keys, the first of their rows in `operand` as float32,
  // the stride of those).
  template <class Visit>
  void for_each_block(const Task& task, Range keys, const HeadRows& operand, int64_t size,
                      Visit visit) const {
    const int64_t rows = std::min(task.rows.size(), g.heads / g.key_heads * g.queries);
    const int64_t key_heads = task.rows.size() / rows;
    const bool streams = rows <= kMostStreamingRows && keys.size() > kLeastKeysOfPart;
    const int64_t step = streams ? kKeysTogether : stored == DType::Float32 ? keys.size() : kMostWidenedKeys;
    const int64_t bytes = size_of(stored);
    for (int64_t first = keys.begin; first < keys.end; first += step) {
      const Range few{first, std::min(first + step, keys.end)};
      const std::byte* data =
          task.call.in<std::byte>(operand.input) + operand.at(task.sample, task.key_head, first) * bytes;
      const bool has_next = streams && first + 2 * step <= task.keys.end;
      Prefetcher next{has_next ? data + step * operand.row * bytes : data, key_heads * size * bytes,
                      operand.row * bytes};
      for (int64_t head = 0; head < key_heads; ++head, data += operand.head * bytes) {
        if (has_next) next.advance(step * size * bytes);
        const Range own{head * rows, (head + 1) * rows};
        if (stored == DType::Float32) {
          visit(own, few, reinterpret_cast<const float*>(data), operand.row);
        } else {
          visit(own, few, widen(task, data, operand.row, few.size(), size), size);
        }
      }
    }
  }

  const float* widen(const Task& task, const std::byte* rows, int64_t stride, int64_t count,
                     int64_t size) const {
    float* wide = widened_.in(task.call, task.thread);
    if (stride == size) size *= std::exchange(count, 1);
    for (int64_t row = 0; row < count; ++row, rows += stride * size_of(stored))
      widen_(rows, rows, rows, wide + row * size, size);
    return wide;
  }

  void multiply_keys(const Task& task, Range keys, float* scores) const override {
    const float* queries = gathered_.in(task.call, task.thread);
    for_each_block(task, keys, g.k, g.size, [&](Range rows, Range few, const float* k, int64_t stride) {
      kernels_.dot_rows({rows.size(), few.size(), g.size, queries + rows.begin * g.size, g.size, k, stride,
                         scores + rows.begin * score_stride + few.begin - keys.begin, score_stride});
    });
  }

  void multiply_values(const Task& task, Range keys, const float* weights, float* out) const override {
    for_each_block(task, keys, g.v, g.value_size, [&](Range rows, Range few, const float* v, int64_t stride) {
      kernels_.combine_rows({.m = rows.size(),
                             .n = g.value_size,
                             .k = few.size(),
                             .a = weights + rows.begin * score_stride + few.begin - keys.begin,
                             .a_stride = score_stride,
                             .b = v,
                             .b_stride = stride,
                             .out = out + rows.begin * g.value_size,
                             .out_stride = g.value_size,
                             .accumulates = few.begin > keys.begin});
    });
  }

  const simd::UnpackedKernels<float>& kernels_ = simd::unpacked_kernels();
  const WorkspaceLayout::Part<float> gathered_ = workspace.add<float>(most_rows() * g.size, threads);
  const Primitive widen_ = simd::conversion(stored, DType::Float32);
  const WorkspaceLayout::Part<float> widened_ = workspace.add<float>(
      stored == DType::Float32 ? 0 : kMostWidenedKeys * std::max(g.size, g.value_size), threads);
};

}  // namespace

KernelPtr unpacked_attention(const Problem& problem, DType stored) {
  return std::make_unique<UnpackedAttention>(problem, stored);
}

Algorithms unpacked_attention_algorithms() {
  return {{"Attention", "flash_unpacked", create_if_supported<UnpackedAttention>}};
}

}  // namespace graven::dnn::cpu
