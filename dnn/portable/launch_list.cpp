#include "dnn/portable/launch_list.h"

#include <algorithm>

#include "base/parts.h"

namespace graven::dnn::portable {

const Rows& rows() {
  static const Rows table = [] {
    Rows all;
    for (const Rows& family : {
             block_quantization_rows(),
             convolution_rows(),
             correlation_rows(),
             fake_quantization_rows(),
             indexing_rows(),
             linear_algebra_rows(),
             movement_rows(),
             neighborhood_rows(),
             normalization_rows(),
             pooling_rows(),
             quantization_rows(),
             random_rows(),
             recurrence_rows(),
             region_rows(),
             rnn_rows(),
             sampling_rows(),
             scan_rows(),
             selection_rows(),
             sorting_rows(),
         }) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return table;
}

LaunchList launches_for(const Problem& problem) {
  // A build without this family has none of their operators.
  if constexpr (!has_part(Part::Kind::Family, "reference_portable"))
    fail("this build has no portable kernels");
  const auto row = std::ranges::find(rows(), problem.op, &Row::op);
  require(row != rows().end(), "{} has no portable kernel", problem.op);
  return row->launches(problem);
}

Algorithms algorithms(std::string_view name, KernelPtr (*create)(const Problem&)) {
  Algorithms result;
  for (const Row& row : rows())
    result.push_back({.op = row.op, .name = name, .create = create, .naive = row.naive});
  return taking_rare_dtypes(std::move(result));
}

bool needs_double(const Problem& problem) {
  const auto is_double = [](const TensorDesc& desc) { return desc.dtype == DType::Float64; };
  return std::ranges::any_of(problem.inputs, is_double) || std::ranges::any_of(problem.outputs, is_double);
}

Operands describe_operands(const Problem& problem) {
  require(problem.inputs.size() <= Operands::kMaxInputs && problem.outputs.size() <= Operands::kMaxOutputs,
          "{} has too many operands for a portable kernel", problem.op);
  const auto describe = [](const TensorDesc& desc) {
    return Operand{nullptr, desc.dtype, static_cast<int>(size_of(desc.dtype)), is_float(desc.dtype)};
  };
  Operands operands;
  std::ranges::transform(problem.inputs, operands.inputs, describe);
  std::ranges::transform(problem.outputs, operands.outputs, describe);
  return operands;
}

void bind(Operands& operands, const Call& call) {
  for (int i = 0; i < Operands::kMaxInputs && operands.inputs[i].element_bytes > 0; ++i)
    operands.inputs[i].data = const_cast<void*>(call.inputs[i]);
  for (int i = 0; i < Operands::kMaxOutputs && operands.outputs[i].element_bytes > 0; ++i)
    operands.outputs[i].data = call.outputs[i];
  operands.workspace = call.workspace;
}

}  // namespace graven::dnn::portable
