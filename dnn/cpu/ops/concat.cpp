#include "dnn/cpu/ops/concat.h"

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/geometry.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {

ConcatRows::ConcatRows(const Problem& problem)
    : rows_(split_at(problem.outputs[0].shape, problem.param.as<schema::AxisParam>().axis).outer),
      row_bytes_(problem.outputs[0].bytes() / rows_),
      rows_together_(ceil_div(8192, row_bytes_)) {
  for (const TensorDesc& part : problem.inputs) part_bytes_.push_back(part.bytes() / rows_);
}

void ConcatRows::run(const Call& call) {
  pool_of(call.stream).for_ranges(rows_, 2 + row_bytes_ / 8, [&](Range rows, int) {
    copy(call, rows, call.out<std::byte>() + rows.begin * row_bytes_, [](Range, void*) {});
  });
}

void ConcatRows::copy(const Call& call, Range rows, void* out, FunctionRef<void(Range, void*)> visit) const {
  for (int64_t row = rows.begin; row < rows.end; row += rows_together_) {
    const Range few{row, std::min(row + rows_together_, rows.end)};
    std::byte* first = static_cast<std::byte*>(out) + (row - rows.begin) * row_bytes_;
    std::byte* to = first;
    for (size_t part = 0; part < part_bytes_.size(); to += part_bytes_[part++]) {
      const int64_t bytes = part_bytes_[part];
      const std::byte* from = call.in<std::byte>(part) + row * bytes;
      if (from != to) copy_rows(from, bytes, to, row_bytes_, few.size(), bytes);
    }
    visit(few, first);
  }
}

Algorithms concat_algorithms() {
  return {{"Concat", "rows", create_if_supported<ConcatRows>}};
}

}  // namespace graven::dnn::cpu
