#include "dnn/cpu/loops/tile_program.h"

#include <algorithm>
#include <bit>

#include "base/tensor.h"

namespace graven::dnn::cpu {
namespace {

using loops::Op;
using loops::Value;

// Shorter rows do not repay a loop of their own.
constexpr int64_t kShortestRow = 32;
constexpr int64_t kLeastStripRowBytes = 4 * Primitive::kLeastStripBytes;

Term term_of(const loops::Instruction& instruction) {
  if (instruction.op != Op::Compute) return Term::Plain;
  if (instruction.mode == ElemwiseMode::Abs) return Term::Magnitude;
  const bool squares =
      instruction.mode == ElemwiseMode::Multiply && instruction.operands[0] == instruction.operands[1];
  return squares ? Term::Square : Term::Plain;
}

}  // namespace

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
    case Op::Quantize:
      step.primitive = simd::quantization(nest_[operands[0]].dtype, instruction.dtype);
      return apply(step, operands);
    case Op::Reduce: return reductions_.emplace_back(reduce(step));
    default: return kNoStep;
  }
}

int TileProgram::compute(Step step) {
  const loops::Instruction& instruction = nest_[step.value];
  std::vector<Value> operands = instruction.operands;
  const DType dtype = nest_[operands.back()].dtype;
  const auto is_per_row = [&](Value operand) {
    return row_length(spans_of(operand), step.spans) >= kShortestRow;
  };
  if (dtype == DType::Float32) step.per_row = simd::per_row_function(instruction.mode);
  if (step.per_row != nullptr && signature(instruction.mode).commutes && is_per_row(operands[0]))
    std::swap(operands[0], operands[1]);
  if (step.per_row == nullptr || !is_per_row(operands[1])) {
    step.primitive = compute_primitive(instruction.mode, dtype);
    return apply(step, operands);
  }
  step.kind = Kind::PerRow;
  step.operands[0] = dense(operands[0], step.spans);
  step.operands[1] = dense(operands[1], spans_of(operands[1]));
  return add(step);
}

// An operand that stays the same along long rows is not spread over the whole tile.
int TileProgram::apply(Step step, std::span<const Value> operands) {
  const auto is_per_row = [&](Value operand) {
    return row_length(spans_of(operand), step.spans) * size_of(nest_[operand].dtype) >= kLeastStripRowBytes;
  };
  for (Value operand : operands) {
    if (!is_per_row(operand)) continue;
    step.kind = Kind::Strips;
    step.rows |= spans_of(operand);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value operand = operands[i];
    if (is_per_row(operand) && spans_of(operand) == 0) {
      count_reader(operand);
      step.operands[i] = add({Kind::Fill, operand, 0, nest_[operand].axes, size_of(nest_[operand].dtype)});
    } else {
      step.operands[i] = dense(operand, is_per_row(operand) ? step.rows : step.spans);
    }
  }
  return add(step);
}

// Along long rows, it also takes the magnitude or the square of its terms.
int TileProgram::reduce(Step step) {
  const loops::Instruction& instruction = nest_[step.value];
  const BoxAxes all = step.spans | tiling_.in_box(nest_.reduced);
  const bool has_long_rows = is_long_row(row_length(step.spans, all), step.size);
  Value terms = instruction.operands[0];
  step.kind = Kind::Reduce;
  step.primitive = compute_primitive(instruction.mode, instruction.dtype);
  step.reduce_rows = simd::row_reduction(instruction.mode, instruction.dtype);
  if (const Term term = term_of(nest_[terms]); has_long_rows && term != Term::Plain) {
    if (const RowReduction norm = simd::row_reduction(instruction.mode, instruction.dtype, term)) {
      step.reduce_rows = norm;
      terms = nest_[terms].operands[0];
    }
  }
  step.reduces_rows = has_long_rows && step.reduce_rows != nullptr;
  step.operands[0] = dense(terms, all);
  scratch_bytes_ = std::max(scratch_bytes_, round_up(tiling_.points() * step.size, kAlignment));
  return add(step);
}

// The points of the axes that `rows` lacks, if those are the inner ones, and else 0.
int64_t TileProgram::row_length(BoxAxes rows, BoxAxes spans) const {
  const BoxAxes lacking = spans & ~rows;
  return rows == 0 || lacking < 1U << std::countr_zero(rows) ? tiling_.points(lacking) : 0;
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
    const int64_t bytes =
        step.kind == Kind::Fill ? Primitive::kMostStripBytes : tiling_.points(step.spans) * step.size;
    if (donor == step.operands.end()) buffer_bytes_ += round_up(bytes, kAlignment);
  }
}

}  // namespace graven::dnn::cpu
