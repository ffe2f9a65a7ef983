#include "dnn/cpu/loops/tile_program.h"

#include <algorithm>
#include <bit>

#include "base/tensor.h"

namespace graven::dnn::cpu {

using loops::Op;
using loops::Value;

TileProgram::TileProgram(loops::Nest nest) : nest_(std::move(nest)), tiling_(nest_) {
  literals_.resize(nest_.program.size());
  for (Value value = 0; value < std::ssize(nest_.program); ++value)
    steps_of_values_.push_back(compile(value));
  for (const loops::Store& store : nest_.stores) count_reader(store.value);
  place_buffers();
}

const std::byte* TileProgram::literal(Value value) const {
  return reinterpret_cast<const std::byte*>(&literals_[value]);
}

int TileProgram::add(const Step& step) {
  for (int operand : step.operands) {
    if (operand != kNoStep) ++steps_[operand].readers;
  }
  steps_.push_back(step);
  return static_cast<int>(steps_.size()) - 1;
}

// For what reads the value as a view, and so is not a step with it as an operand.
void TileProgram::count_reader(Value value) {
  if (step_of(value) != kNoStep) ++steps_[step_of(value)].readers;
}

int TileProgram::dense(Value value, BoxAxes spans) {
  if (const int own = step_of(value); own != kNoStep && steps_[own].spans == spans) return own;
  const auto known = std::ranges::find_if(steps_, [&](const Step& step) {
    return step.kind == Kind::Pack && step.value == value && step.spans == spans;
  });
  if (known != steps_.end()) return static_cast<int>(known - steps_.begin());
  count_reader(value);
  return add({Kind::Pack, value, spans, nest_[value].axes, size_of(nest_[value].dtype)});
}

int TileProgram::compile(Value value) {
  const loops::Instruction& instruction = nest_[value];
  const std::vector<Value>& operands = instruction.operands;
  Step step{Kind::Apply, value, tiling_.in_box(instruction.axes), instruction.axes,
            size_of(instruction.dtype)};
  switch (instruction.op) {
    case Op::Literal:
      store_element(&literals_[value], instruction.dtype, 0, instruction.literal);
      return kNoStep;
    case Op::Index:
      gathered_indices_.push_back(value);
      count_reader(operands[0]);
      return kNoStep;
    case Op::Choose:
      for (Value operand : operands) count_reader(operand);
      return kNoStep;
    case Op::Cast: return cast(step, operands[0]);
    case Op::Compute: return compute(step);
    case Op::Reduce:
      step.kind = Kind::Reduce;
      step.operands[0] = dense(operands[0], step.spans | tiling_.in_box(nest_.reduced));
      step.primitive = compute_primitive(instruction.mode, instruction.dtype);
      step.reduce_rows = simd::row_reduction(instruction.mode, instruction.dtype);
      scratch_bytes_ = std::max(scratch_bytes_, round_up(tiling_.points() * step.size, kAlignment));
      return reductions_.emplace_back(add(step));
    default: return kNoStep;
  }
}

int TileProgram::compute(Step step) {
  const loops::Instruction& instruction = nest_[step.value];
  std::vector<Value> operands = instruction.operands;
  const DType dtype = nest_[operands.back()].dtype;
  if (dtype == DType::Float32) step.per_row = simd::per_row_function(instruction.mode);
  if (step.per_row != nullptr && signature(instruction.mode).commutes && is_per_row(operands[0], step.spans))
    std::swap(operands[0], operands[1]);
  if (step.per_row != nullptr && is_per_row(operands[1], step.spans)) {
    step.kind = Kind::PerRow;
    step.operands[0] = dense(operands[0], step.spans);
    step.operands[1] = dense(operands[1], tiling_.in_box(nest_[operands[1]].axes));
  } else {
    for (size_t i = 0; i < operands.size(); ++i) step.operands[i] = dense(operands[i], step.spans);
    step.primitive = compute_primitive(instruction.mode, dtype);
  }
  return add(step);
}

// Whether it lacks just some inner axes, which make rows that repay a loop of their own.
bool TileProgram::is_per_row(Value operand, BoxAxes spans) const {
  constexpr int64_t kShortestRow = 32;
  const BoxAxes own = tiling_.in_box(nest_[operand].axes);
  const BoxAxes lacking = spans & ~own;
  return (own == 0 || lacking < 1U << std::countr_zero(own)) && tiling_.points(lacking) >= kShortestRow;
}

int TileProgram::cast(const Step& result, Value operand) {
  int last = nest_[operand].is_index()
                 ? add({Kind::Count, operand, result.spans, result.axes, sizeof(int64_t)})
                 : dense(operand, result.spans);
  for (const Primitive& primitive : cast_primitives(nest_[operand].dtype, nest_[result.value].dtype)) {
    Step step = result;
    step.size = primitive.sizes.back();
    step.operands[0] = last;
    step.primitive = primitive;
    last = add(step);
  }
  return last;
}

// A step takes over the buffer of an operand that nothing else reads, and that changes whenever the step
// does.
void TileProgram::place_buffers() {
  buffer_bytes_ = 3 * scratch_bytes_;
  for (Step& step : steps_) {
    const auto donor = std::ranges::find_if(step.operands, [&](int index) {
      if (index == kNoStep || step.kind == Kind::Reduce) return false;
      const Step& operand = steps_[index];
      return operand.readers == 1 && operand.kind != Kind::Reduce && operand.axes == step.axes &&
             operand.size == step.size;
    });
    step.buffer = donor != step.operands.end() ? steps_[*donor].buffer : buffer_bytes_;
    if (donor == step.operands.end())
      buffer_bytes_ += round_up(tiling_.points(step.spans) * step.size, kAlignment);
  }
}

}  // namespace graven::dnn::cpu
