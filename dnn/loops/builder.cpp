#include "dnn/loops/builder.h"

#include <algorithm>
#include <numeric>

namespace graven::dnn::loops {
namespace {

using Term = Position::Term;

}  // namespace

Builder::Builder(Space space) : space_(std::move(space)), nest_{space_.extents, space_.added} {
  for (size_t axis = 0; axis < space_.extents.size(); ++axis)
    nest_.program.push_back({.op = Op::Axis, .axes = 1U << axis});
}

Nest Builder::finish() {
  std::vector<Instruction>& program = nest_.program;
  std::vector<bool> is_needed(program.size());
  for (const Store& store : nest_.stores) is_needed[store.offset] = is_needed[store.value] = true;
  for (size_t value = program.size(); value-- > 0;) {
    if (program[value].op == Op::Axis || program[value].op == Op::Index) is_needed[value] = true;
    if (!is_needed[value]) continue;
    for (Value dependency : program[value].dependencies()) is_needed[dependency] = true;
  }

  std::vector<Value> places(program.size());
  const auto move = [&](Value& value) { value = value == kNoValue ? kNoValue : places[value]; };
  Value count = 0;
  for (size_t value = 0; value < program.size(); ++value) {
    if (!is_needed[value]) continue;
    places[value] = count;
    Instruction& kept = program[count++];
    std::swap(kept, program[value]);
    for (Value& operand : kept.operands) move(operand);
    move(kept.piece);
    move(kept.guard);
  }
  program.resize(count);
  for (Store& store : nest_.stores) {
    move(store.offset);
    move(store.value);
  }
  return std::move(nest_);
}

Position Builder::position_over(AxisSet axes) const {
  Position position;
  for (Value axis = 0; axis < std::ssize(nest_.extents); ++axis) {
    const int64_t extent = nest_.extents[axis];
    if (contains(axes, axis)) position = position * extent + Position::of(axis, extent);
  }
  return position;
}

AxisSet Builder::axes_of(const Position& position) const {
  AxisSet axes = 0;
  for (const Term& term : position.terms) axes |= nest_[term.value].axes;
  return axes;
}

bool Builder::enumerates(const Position& position, int64_t count) const {
  std::vector<Term> terms = position.terms;
  std::ranges::sort(terms, {}, &Term::stride);
  int64_t covered = 1;
  for (const Term& term : terms) {
    if (!is_axis(term.value) || term.stride != covered) return false;
    covered *= term.extent;
  }
  return position.start == 0 && covered == count;
}

Builder::Division Builder::divide(const Position& position, int64_t divisor) {
  Position whole;
  Position rest{position.start};
  for (const Term& term : position.terms) {
    if (term.stride % divisor == 0) {
      whole.terms.push_back({term.value, term.extent, term.stride / divisor});
    } else {
      rest.terms.push_back(term);
    }
  }
  whole.start = floor_divide(rest.least(), divisor);
  rest.start -= whole.start * divisor;
  if (rest.most() < divisor) return {whole, rest};

  ask_for_split(rest, divisor);
  const Value dividend = index(rest);
  const Value quotient = add({.op = Op::Quotient, .operands = {dividend}, .numbers = {divisor}});
  const Value remainder = add({.op = Op::Remainder, .operands = {dividend}, .numbers = {divisor}});
  return {whole + Position::of(quotient, rest.most() / divisor + 1), Position::of(remainder, divisor)};
}

void Builder::ask_for_split(const Position& position, int64_t divisor) {
  if (better_space_ || space_.extents.size() + 1 >= kMostAxes) return;
  for (const Term& term : position.terms) {
    if (!is_axis(term.value) || divisor % term.stride != 0) continue;
    const int64_t inner = divisor / std::abs(term.stride);
    if (inner >= term.extent || term.extent % inner != 0) continue;
    Space& split = better_space_.emplace(space_);
    split.extents[term.value] = inner;
    split.extents.insert(split.extents.begin() + term.value, term.extent / inner);
    const AxisSet up_to_it = (2U << term.value) - 1;
    split.added = (split.added & up_to_it) | (split.added >> term.value << (term.value + 1));
    return;
  }
}

Position Builder::offset_at(const Indexer& indexer, Position position) {
  Position offset{indexer.start};
  for (int axis = indexer.rank - 1; axis > 0; --axis) {
    Division division = divide(position, indexer.extents[axis]);
    offset = offset + division.remainder * indexer.strides[axis];
    position = std::move(division.quotient);
  }
  return offset + position * indexer.strides[0];
}

Builder::Cut Builder::cut(const Position& coordinate, const Shape& lengths) {
  Shape bounds;
  std::vector<Position> within;
  int64_t begin = 0;
  for (int64_t length : lengths) {
    if (!within.empty()) bounds.push_back(begin);
    within.push_back(Position::of(index(coordinate + -begin), length));
    begin += length;
  }
  return {add({.op = Op::Piece, .operands = {index(coordinate)}, .numbers = bounds}), within};
}

Value Builder::guard(Value piece, size_t wanted, Value outer_guard) {
  return add(
      {.op = Op::Guard, .numbers = {static_cast<int64_t>(wanted)}, .piece = piece, .guard = outer_guard});
}

// What the pieces have in common stays outside, where later divisions can see it.
Position Builder::choose(Value piece, std::vector<Position> positions) {
  Position common;
  for (const Term& term : positions[0].terms) {
    const auto has_term = [&](const Position& each) { return std::ranges::count(each.terms, term) > 0; };
    if (std::ranges::all_of(positions, has_term)) common.terms.push_back(term);
  }
  int64_t least = INT64_MAX;
  for (Position& position : positions) {
    position = position + common * -1;
    least = std::min(least, position.least());
  }
  int64_t unit = 0;
  for (Position& position : positions) {
    position.start -= least;
    unit = std::gcd(unit, position.start);
    for (const Term& term : position.terms) unit = std::gcd(unit, term.stride);
  }
  if (unit == 0) return common + least;
  int64_t most = 0;
  for (Position& position : positions) {
    position.start /= unit;
    for (Term& term : position.terms) term.stride /= unit;
    most = std::max(most, position.most());
  }
  return common + least + Position::of(affine(piece, positions), most + 1) * unit;
}

Position Builder::checked_index(Value element, int64_t extent, Value guard) {
  const Value index =
      add({.op = Op::Index, .operands = {cast(element, DType::Int64)}, .numbers = {extent}, .guard = guard});
  // Also for an extent of 1, or nothing would depend on the check.
  return {0, {{index, extent, 1}}};
}

Position Builder::without_nested_sums(const Position& position) const {
  Position flat{position.start};
  for (const Term& term : position.terms) {
    const Instruction& inner = nest_[term.value];
    if (inner.op != Op::Affine || inner.piece != kNoValue) {
      flat = flat + Position{0, {term}};
      continue;
    }
    Position sum{inner.numbers[0]};
    for (size_t i = 0; i < inner.operands.size(); ++i)
      sum.terms.push_back({.value = inner.operands[i], .stride = inner.numbers[i + 1]});
    flat = flat + sum * term.stride;
  }
  return flat;
}

Value Builder::affine(Value piece, std::span<const Position> rows) {
  Instruction sum{.op = Op::Affine, .piece = piece};
  std::vector<Position> flat_rows;
  for (const Position& row : rows) {
    flat_rows.push_back(without_nested_sums(row));
    for (const Term& term : flat_rows.back().terms) sum.operands.push_back(term.value);
  }
  std::ranges::sort(sum.operands);
  sum.operands.erase(std::ranges::unique(sum.operands).begin(), sum.operands.end());
  for (const Position& row : flat_rows) {
    sum.numbers.push_back(row.start);
    for (Value operand : sum.operands) {
      const auto term = std::ranges::find(row.terms, operand, &Term::value);
      sum.numbers.push_back(term != row.terms.end() ? term->stride : 0);
    }
  }
  return add(std::move(sum));
}

Value Builder::literal(double value, DType dtype) {
  return add({.op = Op::Literal, .dtype = dtype, .literal = value});
}

Value Builder::cast(Value value, DType dtype) {
  if (nest_[value].dtype == dtype && !nest_[value].is_index()) return value;
  return add({.op = Op::Cast, .dtype = dtype, .operands = {value}});
}

Value Builder::compute(ElemwiseMode mode, std::vector<Value> operands, bool is_coarse) {
  const DType dtype = signature(mode).gives_bool ? DType::Bool : nest_[operands.back()].dtype;
  return add({.op = Op::Compute,
              .dtype = dtype,
              .operands = std::move(operands),
              .mode = mode,
              .is_coarse = is_coarse});
}

Value Builder::add(Instruction instruction) {
  for (Value dependency : instruction.dependencies()) instruction.axes |= nest_[dependency].axes;
  if (instruction.op == Op::Reduce) instruction.axes &= ~nest_.reduced;
  const auto value =
      static_cast<Value>(std::ranges::find(nest_.program, instruction) - nest_.program.begin());
  if (value == std::ssize(nest_.program)) nest_.program.push_back(std::move(instruction));
  return value;
}

void Builder::store(size_t output, const Position& position, Value value) {
  nest_.stores.push_back({output, index(position), value});
}

bool Builder::reduce_over(AxisSet axes) {
  if (nest_.reduced == 0) nest_.reduced = axes;
  return nest_.reduced == axes;
}

void Builder::ask_for_reduced_axis(int64_t extent) {
  if (better_space_) return;
  Space& wider = better_space_.emplace(space_);
  wider.added = 1U << wider.extents.size();
  wider.extents.push_back(extent);
}

Value Builder::reduce(ElemwiseMode mode, Value value) {
  return add({.op = Op::Reduce, .dtype = nest_[value].dtype, .operands = {value}, .mode = mode});
}

}  // namespace graven::dnn::loops
