// A first pass marks the elements with a bit each, and counts them by chunk. A second follows the bits.
#include <bit>
#include <cstring>
#include <numeric>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/selection_simd.h"

namespace graven::dnn::cpu {
namespace {

class NonZero final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.inputs[0].rank() > 0; }

  explicit NonZero(const Problem& problem)
      : x_(problem.inputs[0]),
        count_(x_.count()),
        chunks_(ceil_div(count_, kChunk)),
        words_(workspace_.add<uint64_t>(ceil_div(count_, kWord))),
        starts_(workspace_.add<int64_t>(chunks_ + 1)) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    const auto rank = static_cast<int64_t>(x_.rank());
    uint64_t* words = words_.in(call);
    int64_t* starts = starts_.in(call);
    starts[0] = 0;
    for_each_chunk(call, kChunk / 4, [&](int64_t chunk, Range elements) {
      starts[chunk + 1] = kernels_.mark_nonzeros(call.in<std::byte>(0) + elements.begin * size_of(x_.dtype),
                                                 elements.size(), x_.dtype, words + elements.begin / kWord);
    });
    std::partial_sum(starts, starts + chunks_ + 1, starts);
    const int64_t total = starts[chunks_];
    *call.out<int64_t>(1) = total;
    for_each_chunk(call, kChunk * rank, [&](int64_t chunk, Range elements) {
      write_coordinates(words, elements, call.out<int64_t>() + starts[chunk] * rank);
      const int64_t first_unused = std::clamp(total, elements.begin, elements.end);
      std::fill(call.out<int64_t>() + first_unused * rank, call.out<int64_t>() + elements.end * rank, 0);
    });
  }

 private:
  static constexpr int64_t kWord = 64, kChunk = 64 * kWord;

  void for_each_chunk(const Call& call, int64_t cycles, FunctionRef<void(int64_t, Range)> visit) const {
    pool_of(call.stream).for_ranges(chunks_, cycles, [&](Range chunks, int) {
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
        visit(chunk, {chunk * kChunk, std::min(count_, (chunk + 1) * kChunk)});
    });
  }

  void write_coordinates(const uint64_t* words, Range elements, int64_t* out) const {
    const int64_t last = std::ssize(x_.shape) - 1;
    const int64_t width = x_.shape[last];
    int64_t line[kMaxRank];  // The coordinates of the line that starts at `line_start`.
    int64_t line_start = -width;
    for (int64_t first = elements.begin; first < elements.end; first += kWord) {
      for (uint64_t bits = words[first / kWord]; bits != 0; bits &= bits - 1) {
        const int64_t position = first + std::countr_zero(bits);
        if (position - line_start >= width) {
          int64_t rest = position / width;
          line_start = rest * width;
          for (int64_t axis = last - 1; axis >= 0; rest /= x_.shape[axis--])
            line[axis] = rest % x_.shape[axis];
        }
        for (int64_t axis = 0; axis <= last; ++axis)
          *out++ = axis < last ? line[axis] : position - line_start;
      }
    }
  }

  const simd::SelectionKernels& kernels_ = simd::selection_kernels();
  TensorDesc x_;
  int64_t count_, chunks_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<uint64_t> words_;
  WorkspaceLayout::Part<int64_t> starts_;  // The first row of each chunk, then the number of rows.
};

}  // namespace

Algorithms non_zero_algorithms() {
  return {{"NonZero", "bits", create_if_supported<NonZero>}};
}

}  // namespace graven::dnn::cpu
