#pragma once

#include "dnn/algorithm.h"
#include "dnn/range.h"

namespace graven::dnn::cpu {

// A row of the result has the axis and all after it.
class ConcatRows final : public Kernel {
 public:
  static bool supports(const Problem& /*problem*/) { return true; }
  explicit ConcatRows(const Problem& problem);

  int64_t row_count() const { return rows_; }
  // A part that lies at its place in the result already is left there.
  bool may_overwrite(size_t /*input*/) const override { return rows_ == 1; }
  void run(const Call& call) override;
  // Writes these rows from `out` on, on this thread. Calls visit(rows, address) for a few at a time, while
  // those are in the first cache.
  void copy(const Call& call, Range rows, void* out, FunctionRef<void(Range, void*)> visit) const;

 private:
  int64_t rows_, row_bytes_, rows_together_;
  Shape part_bytes_;
};

}  // namespace graven::dnn::cpu
