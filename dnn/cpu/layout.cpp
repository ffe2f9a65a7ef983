#include "dnn/cpu/algorithms.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/strided_copy.h"
#include "dnn/geometry.h"
#include "schema/tensor.h"

namespace graven::dnn::cpu {
namespace {

KernelPtr transpose(const Problem& problem) {
  const TensorDesc& x = problem.inputs[0];
  return strided_copy(transpose_indexer(x.shape, problem.param.as<schema::TransposeParam>().permutation),
                      x.dtype);
}

KernelPtr concat(const Problem& problem) {
  const int64_t rows = split_at(problem.outputs[0].shape, problem.param.as<schema::AxisParam>().axis).outer;
  const int64_t row_bytes = problem.outputs[0].bytes() / rows;
  Shape part_bytes;
  for (const TensorDesc& part : problem.inputs) part_bytes.push_back(part.bytes() / rows);
  // The rows of the result stay in the first cache while each part fills in its columns.
  const int64_t together = ceil_div(8192, row_bytes);
  return make_kernel([=](const Call& call) {
    pool_of(call.stream).for_ranges(rows, 2 + row_bytes / 8, [&](Range range, int) {
      for (int64_t row = range.begin; row < range.end; row += together) {
        std::byte* out = call.out<std::byte>() + row * row_bytes;
        for (size_t part = 0; part < part_bytes.size(); out += part_bytes[part++]) {
          const int64_t bytes = part_bytes[part];
          copy_rows(call.in<std::byte>(part) + row * bytes, bytes, out, row_bytes,
                    std::min(together, range.end - row), bytes);
        }
      }
    });
  });
}

template <class From, class To>
void convert_range(const void* from, void* to, Range range) {
  // A caller's bool may be any byte.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  for (int64_t i = range.begin; i < range.end; ++i) {
    static_cast<To*>(to)[i] = convert<To>(static_cast<From>(static_cast<const Stored*>(from)[i]));
  }
}

KernelPtr cast(const Problem& problem) {
  const auto function = visit(problem.inputs[0].dtype, [&]<class From>(From) {
    return visit(problem.outputs[0].dtype, []<class To>(To) { return &convert_range<From, To>; });
  });
  return make_kernel([function, count = problem.outputs[0].count()](const Call& call) {
    pool_of(call.stream).for_ranges(count, 2, [&](Range range, int) {
      function(call.inputs[0], call.outputs[0], range);
    });
  });
}

}  // namespace

Algorithms layout_algorithms() {
  return {{"Transpose", "strided", transpose}, {"Concat", "rows", concat}, {"Cast", "typed", cast}};
}

}  // namespace graven::dnn::cpu
