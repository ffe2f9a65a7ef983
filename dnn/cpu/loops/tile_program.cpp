#include "dnn/cpu/loops/tile_program.h"

#include <algorithm>
#include <bit>

#include "base/tensor.h"

namespace graven::dnn::cpu {
namespace {

using loops::Op;
using loops::Value;

constexpr int kNotCompiled = -2;
constexpr int64_t kLeastStripRowBytes = 4 * Primitive::kLeastStripBytes;

Term term_of(const loops::Instruction& instruction) {
  if (instruction.op == Op::Cast && instruction.dtype == DType::Int32) return Term::Widened;
  if (instruction.op != Op::Compute) return Term::Plain;
  if (instruction.mode == ElemwiseMode::Abs) return Term::Magnitude;
  const bool squares =
      instruction.mode == ElemwiseMode::Multiply && instruction.operands[0] == instruction.operands[1];
  return squares ? Term::Square : Term::Plain;
}

}  // namespace

TileProgram::TileProgram(loops::Nest nest) : nest_(std::move(nest)), tiling_(nest_) {
  literals_.resize(nest_.program.size());
  steps_of_values_.resize(nest_.program.size(), kNotCompiled);
  uses_.resize(nest_.program.size());
  for (const loops::Store& store : nest_.stores) ++uses_[store.value];
  for (const loops::Instruction& instruction : nest_.program) {
    for (Value operand : instruction.operands) ++uses_[operand];
  }
  for (Value value = 0; value < std::ssize(nest_.program); ++value) {
    if (nest_[value].is_index()) step_for(value);
  }
  for (const loops::Store& store : nest_.stores) count_reader(store.value);
  list_passes();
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
  if (const int step = step_for(value); step != kNoStep) ++steps_[step].readers;
}

int TileProgram::dense(Value value, BoxAxes spans) {
  if (const int own = step_for(value); own != kNoStep && steps_[own].spans == spans) return own;
  const auto known = std::ranges::find_if(steps_, [&](const Step& step) {
    return step.kind == Kind::Pack && step.value == value && step.spans == spans;
  });
  if (known != steps_.end()) return static_cast<int>(known - steps_.begin());
  count_reader(value);
  return add({Kind::Pack, value, spans, nest_[value].axes, size_of(nest_[value].dtype)});
}

int TileProgram::step_for(Value value) {
  if (steps_of_values_[value] == kNotCompiled) steps_of_values_[value] = compile(value);
  return steps_of_values_[value];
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
      return evaluate(step, simd::quantization(nest_[operands[0]].dtype, instruction.dtype), operands);
    case Op::Reduce: return reduce(step);
    default: return kNoStep;
  }
}

// By the formula that takes in the most, or else by a primitive.
int TileProgram::compute(Step step) {
  const loops::Instruction& instruction = nest_[step.value];
  const DType dtype = nest_[instruction.operands.back()].dtype;
  std::vector<Value> outer = instruction.operands;
  if (signature(instruction.mode).commutes && !mode_within(step, outer[0])) std::swap(outer[0], outer[1]);
  for (size_t taken = 3; taken-- > 0 && outer.size() > 1 && step.spans != 0;) {
    Formula formula{instruction.mode};
    std::vector<Value> operands;
    size_t next = 0;
    for (; next < taken && mode_within(step, outer[next]); ++next) {
      (next == 0 ? formula.first : formula.second) = nest_[outer[next]].mode;
      for (Value operand : nest_[outer[next]].operands) operands.push_back(operand);
    }
    for (; next < outer.size(); ++next) operands.push_back(outer[next]);
    const FormulaFunction function = simd::formula_function(formula, dtype);
    if (function != nullptr && nest_[operands[0]].dtype == dtype) return evaluate(step, function, operands);
  }
  // That is how an infinity is found.
  if (instruction.mode == ElemwiseMode::Equal && is_float(dtype) &&
      mode_within(step, outer[0]) == ElemwiseMode::Abs) {
    step.primitive = simd::magnitude_equals(dtype);
    return apply(step, std::array{nest_[outer[0]].operands[0], outer[1]});
  }
  step.primitive = compute_primitive(instruction.mode, dtype);
  return apply(step, instruction.operands);
}

// That of an operand which a formula may compute in passing, since nothing would then be computed twice.
std::optional<ElemwiseMode> TileProgram::mode_within(const Step& step, Value operand) const {
  const loops::Instruction& inner = nest_[operand];
  const bool is_private = inner.op == Op::Compute && uses_[operand] == 1 && inner.axes == step.axes;
  return is_private ? std::optional(inner.mode) : std::nullopt;
}

int TileProgram::evaluate(Step step, FormulaFunction formula, std::span<const Value> operands) {
  step.kind = Kind::Formula;
  step.formula = formula;
  for (size_t i = 0; i < operands.size(); ++i)
    step.operands[i] = dense(operands[i], spans_of(operands[i]) == 0 ? 0 : step.spans);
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

// Along long rows, it also takes the magnitude or the square of its terms, or widens them. Bytes are also
// widened on their way down the columns.
int TileProgram::reduce(Step step) {
  const loops::Instruction& instruction = nest_[step.value];
  const BoxAxes all = step.spans | tiling_.in_box(nest_.reduced);
  const bool has_long_rows = is_long_row(row_length(step.spans, all), step.size);
  const bool has_many_columns = is_long_row(row_length(all & ~step.spans, all), step.size);
  Value terms = instruction.operands[0];
  step.kind = Kind::Reduce;
  step.primitive = compute_primitive(instruction.mode, instruction.dtype);
  step.reduce_rows = simd::row_reduction(instruction.mode, instruction.dtype);
  step.reduces_rows = has_long_rows && step.reduce_rows != nullptr;
  const Term term = term_of(nest_[terms]);
  RowReduction whole = nullptr;
  if (term != Term::Plain) {
    const DType dtype = nest_[nest_[terms].operands[0]].dtype;
    if (has_long_rows) {
      whole = simd::row_reduction(instruction.mode, dtype, term);
    } else if (has_many_columns && term == Term::Widened && instruction.mode == ElemwiseMode::Add) {
      whole = simd::column_sums(dtype);
    }
  }
  if (whole != nullptr) {
    step.reduce_rows = whole;
    step.reduces_rows = true;
    terms = nest_[terms].operands[0];
    // A Euclidean length scales each line before it squares it.
    const loops::Instruction& scaled = nest_[terms];
    const bool is_product =
        term == Term::Square && scaled.op == Op::Compute && scaled.mode == ElemwiseMode::Multiply;
    if (is_product && (nest_[scaled.operands[1]].axes & nest_.reduced) == 0) {
      step.operands[1] = dense(scaled.operands[1], step.spans);
      terms = scaled.operands[0];
    }
  }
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

void TileProgram::list_passes() {
  for (const loops::Instruction& instruction : nest_.program) {
    size_t before = 0;
    for (Value needed : instruction.dependencies()) before = std::max(before, passes_before_[needed]);
    passes_before_.push_back(before + (instruction.op == Op::Reduce ? 1 : 0));
  }
  for (int step = 0; step < std::ssize(steps_); ++step) {
    if (steps_[step].kind != Kind::Reduce) continue;
    const size_t count = passes_before_[steps_[step].value];
    if (count > passes_.size()) passes_.resize(count);
    passes_[count - 1].push_back(step);
  }
  const auto is_early = [&](Value value) { return passes_before_[value] < passes_.size(); };
  const auto may_be_early = [&](const loops::Store& store) {
    return is_for_line(store) || (is_early(store.value) && is_early(store.offset));
  };
  stores_early_ = !passes_.empty() && std::ranges::all_of(gathered_indices_, is_early) &&
                  std::ranges::all_of(nest_.stores, may_be_early);
}

// A step takes over the buffer of an operand that nothing else reads, and that changes whenever the step
// does.
void TileProgram::place_buffers() {
  buffer_bytes_ = 2 * scratch_bytes_;
  for (Step& step : steps_) {
    const auto donor = std::ranges::find_if(step.operands, [&](int index) {
      if (index == kNoStep || step.kind == Kind::Reduce) return false;
      const Step& operand = steps_[index];
      return operand.readers == 1 && operand.kind != Kind::Reduce && operand.axes == step.axes &&
             operand.size == step.size;
    });
    step.buffer = donor != step.operands.end() ? steps_[*donor].buffer : buffer_bytes_;
    const int64_t elements = tiling_.points(step.spans) * (step.kind == Kind::Reduce ? 2 : 1);
    const int64_t bytes = step.kind == Kind::Fill ? Primitive::kMostStripBytes : elements * step.size;
    if (donor == step.operands.end()) buffer_bytes_ += round_up(bytes, kAlignment);
  }
}

}  // namespace graven::dnn::cpu
