// Column by column, each group of rows that are equal so far is sorted by integer keys.
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/key_sort.h"
#include "dnn/cpu/ops/selection_simd.h"

namespace graven::dnn::cpu {
namespace {

class SortRows final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.inputs[0].dtype != DType::Bool; }

  explicit SortRows(const Problem& problem)
      : kernels_(simd::selection_kernels().keys_for(problem.inputs[0].dtype)),
        order_(problem.inputs[0].dtype, /*descends=*/false),
        x_(problem.inputs[0]),
        rows_(x_.shape[0]),
        keys_(workspace_.add<std::byte>((x_.count() + simd::kKeySlack) * kernels_.size)),
        entries_(workspace_.add<KeyedIndex>(2 * rows_)) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    std::byte* keys = keys_.in(call);
    kernels_.make(call.inputs[0], x_.count(), order_, keys);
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
        for (int64_t i = begin; i < end; ++i)
          entries[i].key = kernels_.at(keys, entries[i].index * width + column);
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
  const simd::KeyKernels& kernels_;
  simd::KeyOrder order_;
  TensorDesc x_;
  int64_t rows_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<std::byte> keys_;
  WorkspaceLayout::Part<KeyedIndex> entries_;
};

}  // namespace

Algorithms sort_rows_algorithms() {
  return {{"SortRows", "keys", create_if_supported<SortRows>}};
}

}  // namespace graven::dnn::cpu
