#include "dnn/cpu/loops/tile_cursor.h"

#include <algorithm>
#include <cstring>

#include "dnn/cpu/loops/fold.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

using loops::contains;
using loops::Op;
using loops::Value;
using Kind = TileProgram::Kind;

// Long sums are added up in runs of this many tiles, which keeps their rounding error small.
constexpr int64_t kTilesPerRun = 128;

// The innermost axes of a box, along which the elements of a view are neighbours, or are all the same one.
struct Row {
  size_t axes = 0;
  int64_t length = 1;
  bool is_uniform = true;
};

Row row_of(const PerAxis& strides, const PerAxis& extents) {
  Row row;
  for (; row.axes < kBoxRank; row.length *= extents[row.axes++]) {
    if (extents[row.axes] == 1) continue;
    if (row.length == 1) row.is_uniform = strides[row.axes] == 0;
    if (strides[row.axes] != (row.is_uniform ? 0 : row.length)) break;
  }
  return row;
}

// Starting a row takes time, and so does a part of a vector at its end.
bool is_read_in_place(const Row& row) {
  constexpr int64_t kLeastLength = 32, kLeastOddLength = 128, kMostLanes = 16;
  return row.axes == kBoxRank ||
         row.length >= (row.is_uniform || row.length % kMostLanes == 0 ? kLeastLength : kLeastOddLength);
}

void count_up(int64_t first, const PerAxis& strides, const PerAxis& extents, int64_t* out) {
  simd::count_up(first, strides[0], extents[0], out);
  int64_t done = extents[0];
  for (size_t axis = 1; axis < kBoxRank; done *= extents[axis++]) {
    for (int64_t i = done; i < done * extents[axis]; ++i) out[i] = out[i - done] + strides[axis];
  }
}

}  // namespace

int64_t TileCursor::workspace_bytes(const TileProgram& program) {
  return program.buffer_bytes() + std::ssize(program.nest().program) * int64_t{sizeof(Address)} +
         std::ssize(program.steps()) * int64_t{sizeof(std::byte*)};
}

TileCursor::TileCursor(const TileProgram& program, const Call& call, std::byte* workspace)
    : program_(program),
      nest_(program.nest()),
      call_(call),
      buffers_(workspace),
      addresses_(reinterpret_cast<Address*>(workspace + program.buffer_bytes())),
      results_(reinterpret_cast<const std::byte**>(addresses_ + nest_.program.size())) {
  for (Address& known : std::span(addresses_, nest_.program.size())) known.move = 0;
  std::fill_n(results_, program.steps().size(), nullptr);
}

void TileCursor::move_to_group(int64_t group) {
  move_to(program_.tiling().kept(), group);
}

// The index of a gather must be checked even if no address depends on it.
void TileCursor::check_indices() {
  for (Value index : program_.gathered_indices()) {
    if (is_reached(nest_[index])) address(index);
  }
}

void TileCursor::move_to(const std::vector<Tiling::Axis>& axes, int64_t tile) {
  for (const Tiling::Axis& axis : axes) {
    const int64_t tiles = tile == 0 ? 1 : axis.tiles();
    move_along(axis, axis.range_of(tile % tiles));
    tile /= tiles;
  }
  forget_stale_results();
}

void TileCursor::move_along(const Tiling::Axis& axis, Range range) {
  if (std::exchange(origin_[axis.of_nest], range.begin) != range.begin) moved_ |= 1U << axis.of_nest;
  if (axis.in_box != Tiling::kOutsideBox &&
      std::exchange(extents_[axis.in_box], range.size()) != range.size())
    resized_ |= 1U << axis.in_box;
}

void TileCursor::forget_stale_results() {
  if (moved_ == 0 && resized_ == 0) return;
  const std::byte** known = results_;
  for (const Step& step : program_.steps()) {
    if ((step.axes & moved_) != 0 || (step.spans & resized_) != 0) *known = nullptr;
    ++known;
  }
  ++moves_;
  moved_ = resized_ = 0;
}

PerAxis TileCursor::extents_over(BoxAxes axes) const {
  PerAxis extents;
  for (size_t axis = 0; axis < kBoxRank; ++axis) extents[axis] = contains(axes, axis) ? extents_[axis] : 1;
  return extents;
}

int64_t TileCursor::count_over(BoxAxes axes) const {
  int64_t count = 1;
  for (int64_t extent : extents_over(axes)) count *= extent;
  return count;
}

PerAxis TileCursor::dense_strides(BoxAxes axes) const {
  PerAxis strides{};
  int64_t stride = 1;
  for (size_t axis = 0; axes >> axis != 0; ++axis) {
    if (contains(axes, axis)) strides[axis] = std::exchange(stride, stride * extents_[axis]);
  }
  return strides;
}

bool TileCursor::is_dense(const PerAxis& strides, BoxAxes axes) const {
  int64_t stride = 1;
  for (size_t axis = 0; axes >> axis != 0; ++axis) {
    if (!contains(axes, axis) || extents_[axis] == 1) continue;
    if (strides[axis] != stride) return false;
    stride *= extents_[axis];
  }
  return true;
}

const TileCursor::Address& TileCursor::address(Value value) {
  Address& known = addresses_[value];
  if (known.move != moves_) {
    if (nest_[value].op == Op::Affine) {
      add_terms(nest_[value], known);
    } else {
      known = compute_address(value);
    }
    known.move = moves_;
  }
  return known;
}

size_t TileCursor::piece_of(const loops::Instruction& instruction) {
  return instruction.piece == loops::kNoValue ? 0 : address(instruction.piece).offset;
}

bool TileCursor::is_reached(const loops::Instruction& instruction) {
  return instruction.guard == loops::kNoValue || address(instruction.guard).offset != 0;
}

// The tiling sees to it that all but axes and their sums are the same throughout a tile.
TileCursor::Address TileCursor::compute_address(Value value) {
  const loops::Instruction& instruction = nest_[value];
  const Shape& numbers = instruction.numbers;
  const auto operand = [&] { return address(instruction.operands[0]).offset; };
  switch (instruction.op) {
    case Op::Axis: {
      Address coordinate{origin_[value]};
      if (const int axis = program_.tiling().box_axis_of(value); axis != Tiling::kOutsideBox)
        coordinate.strides[axis] = 1;
      return coordinate;
    }
    case Op::Quotient: return {operand() / numbers[0]};
    case Op::Remainder: return {operand() % numbers[0]};
    case Op::Piece: return {std::ranges::upper_bound(numbers, operand()) - numbers.begin()};
    case Op::Guard: return {is_reached(instruction) && piece_of(instruction) == numbers[0] ? 1 : 0};
    default: {  // Index
      const int64_t index = *reinterpret_cast<const int64_t*>(view(instruction.operands[0]).data);
      if (index < -numbers[0] || index >= numbers[0]) portable::refuse_index(index, numbers[0]);
      return {index < 0 ? index + numbers[0] : index};
    }
  }
}

// Only axes and their sums have strides, and those change only with the piece.
void TileCursor::add_terms(const loops::Instruction& sum, Address& result) {
  const bool has_strides = result.move != 0 && result.has_fixed_strides;
  const int64_t* factor = &sum.numbers[piece_of(sum) * (sum.operands.size() + 1)];
  int64_t offset = *factor;
  if (!has_strides) result = {.has_fixed_strides = sum.piece == loops::kNoValue};
  for (Value term : sum.operands) {
    if (*++factor == 0) continue;  // It belongs to another piece.
    if (has_strides && term < std::ssize(nest_.extents)) {
      offset += *factor * origin_[term];
      continue;
    }
    const Address& part = address(term);
    offset += *factor * part.offset;
    if (has_strides) continue;
    if (nest_[term].op == Op::Affine) result.has_fixed_strides &= part.has_fixed_strides;
    for (size_t axis = 0; axis < kBoxRank; ++axis) result.strides[axis] += *factor * part.strides[axis];
  }
  result.offset = offset;
}

TileCursor::View TileCursor::view(Value value, std::byte* target) {
  const loops::Instruction& instruction = nest_[value];
  switch (instruction.op) {
    case Op::Literal: return {program_.literal(value), {}};
    case Op::Choose: return view(instruction.operands[piece_of(instruction)]);
    case Op::Load: {
      const Address& at = address(instruction.operands[0]);
      const size_t input = instruction.numbers[piece_of(instruction)];
      if (input == 0 && first_input_ != nullptr) return {first_input_, at.strides};
      return {call_.in<std::byte>(input) + at.offset * size_of(instruction.dtype), at.strides};
    }
    default: {
      const int step = program_.step_of(value);
      return {result(step, target), dense_strides(program_.steps()[step].spans)};
    }
  }
}

const std::byte* TileCursor::result(int step, std::byte* target) {
  const Step& own = program_.steps()[step];
  if (results_[step] == nullptr)
    results_[step] = compute_result(own, target != nullptr ? target : buffers_ + own.buffer);
  return results_[step];
}

const std::byte* TileCursor::compute_result(const Step& step, std::byte* out) {
  if (step.kind == Kind::Pack) {
    const View from = view(step.value);
    if (is_dense(from.strides, step.spans)) return from.data;
    copy_box(extents_over(step.spans), step.size, from, {out, dense_strides(step.spans)});
  } else if (step.kind == Kind::Fill) {
    fill(view(step.value).data, step.size, out, Primitive::kMostStripBytes / step.size);
  } else if (step.kind == Kind::Count) {
    const Address& first = address(step.value);
    count_up(first.offset, first.strides, extents_over(step.spans), reinterpret_cast<int64_t*>(out));
  } else if (step.kind == Kind::Formula) {
    evaluate(step, out);
  } else if (step.kind == Kind::Strips) {
    std::array<Primitive::Operand, 3> operands;
    size_t count = 0;
    for (; count < operands.size() && step.operands[count] != TileProgram::kNoStep; ++count) {
      const Step& operand = program_.steps()[step.operands[count]];
      using enum Primitive::Operand::Holds;
      const auto holds = operand.kind == Kind::Fill    ? Strip
                         : operand.spans != step.spans ? OnePerRow
                                                       : AllElements;
      operands[count] = {result(step.operands[count]), operand.size, holds};
    }
    step.primitive.on_rows({operands.data(), count}, out, count_over(step.rows),
                           count_over(step.spans & ~step.rows));
  } else {
    const std::byte* const a = result(step.operands[0]);
    const std::byte* const b = step.operands[1] != TileProgram::kNoStep ? result(step.operands[1]) : a;
    const std::byte* const c = step.operands[2] != TileProgram::kNoStep ? result(step.operands[2]) : a;
    step.primitive(a, b, c, out, count_over(step.spans));
  }
  return out;
}

// For a formula.
TileCursor::View TileCursor::rows_of(int step) {
  const Step& own = program_.steps()[step];
  if (own.kind == Kind::Pack && results_[step] == nullptr) {
    const View from = view(own.value);
    if (is_read_in_place(row_of(from.strides, extents_over(own.spans)))) return from;
  }
  return {result(step), dense_strides(own.spans)};
}

// Most operands are dense, or one number, and then the tile is a single row.
void TileCursor::evaluate(const Step& step, std::byte* out) {
  FormulaRows block;
  for (size_t i = 0; i < Formula::kMostOperands; ++i) {
    block.operands[i] = {};
    if (step.operands[i] == TileProgram::kNoStep) continue;
    const Step& operand = program_.steps()[step.operands[i]];
    const std::byte*& known = results_[step.operands[i]];
    if (known == nullptr && operand.kind == Kind::Pack) {
      const View from = view(operand.value);
      if (!is_dense(from.strides, operand.spans)) return evaluate_by_rows(step, out);
      known = from.data;
    }
    block.operands[i] = {.data = known != nullptr ? known : result(step.operands[i]),
                         .is_uniform = operand.spans == 0};
  }
  block.out = out;
  block.out_stride = 0;
  block.rows = 1;
  block.length = count_over(step.spans);
  step.formula(block);
}

// A call takes the rows that all operands have in common, along the longest of the other axes.
void TileCursor::evaluate_by_rows(const Step& step, std::byte* out) {
  PerAxis extents = extents_over(step.spans);
  const PerAxis out_strides = dense_strides(step.spans);
  Row shortest{kBoxRank, count_over(step.spans)};
  std::array<View, Formula::kMostOperands> views;
  FormulaRows block{.out = out, .rows = 1};
  size_t count = 0;
  for (; count < views.size() && step.operands[count] != TileProgram::kNoStep; ++count) {
    views[count] = rows_of(step.operands[count]);
    const Row row = row_of(views[count].strides, extents);
    block.operands[count] = {.data = views[count].data, .is_uniform = row.is_uniform};
    if (row.axes < shortest.axes) shortest = row;
  }
  block.length = shortest.length;
  if (shortest.axes == kBoxRank) return step.formula(block);

  std::fill_n(extents.begin(), shortest.axes, 1);
  const size_t down = std::ranges::max_element(extents) - extents.begin();
  block.rows = std::exchange(extents[down], 1);
  block.out_stride = out_strides[down] * step.size;
  for (int64_t k = 0; k < extents[3]; ++k) {
    for (int64_t j = 0; j < extents[2]; ++j) {
      for (int64_t i = 0; i < extents[1]; ++i) {
        const auto offset = [&](const PerAxis& strides) {
          return i * strides[1] + j * strides[2] + k * strides[3];
        };
        for (size_t operand = 0; operand < count; ++operand) {
          const auto& [data, strides] = views[operand];
          const int64_t size = program_.steps()[step.operands[operand]].size;
          block.operands[operand].data = data + offset(strides) * size;
          block.operands[operand].stride = strides[down] * size;
        }
        block.out = out + offset(out_strides) * step.size;
        step.formula(block);
      }
    }
  }
}

void TileCursor::write(Value value, BoxAxes spans, const Strided<std::byte>& to) {
  const int step = program_.step_of(value);
  const bool fits =
      step != TileProgram::kNoStep && program_.steps()[step].spans == spans && is_dense(to.strides, spans);
  const View from = view(value, fits ? to.data : nullptr);
  if (from.data != to.data) copy_box(extents_over(spans), size_of(nest_[value].dtype), from, to);
}

void TileCursor::write(const loops::Store& store) {
  const Address& at = address(store.offset);
  BoxAxes spans = 0;
  for (size_t axis = 0; axis < kBoxRank; ++axis) spans |= at.strides[axis] != 0 ? 1U << axis : 0;
  write(store.value, spans,
        {call_.out<std::byte>(store.output) + at.offset * size_of(nest_[store.value].dtype), at.strides});
}

void TileCursor::store_points() {
  check_indices();
  for (const loops::Store& store : nest_.stores) {
    if (!program_.is_for_line(store)) write(store);
  }
}

void TileCursor::store(Range tiles) {
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    if (tile > 0 && program_.stores_early()) return;
    move_to(program_.tiling().reduced(), tile);
    if (!program_.stores_early()) check_indices();
    for (const loops::Store& store : nest_.stores) {
      if (program_.is_for_line(store) ? tile == 0 : !program_.stores_early()) write(store);
    }
  }
}

// From the outermost axis inwards, since folding is fastest where the most lies within.
const std::byte* TileCursor::reduce_tile(const Step& step) {
  const std::byte* terms = result(step.operands[0]);
  BoxAxes spans = program_.steps()[step.operands[0]].spans;
  if (step.reduces_rows) {
    const int64_t length = count_over(spans & ~step.spans);
    const std::byte* const factors =
        step.operands[1] != TileProgram::kNoStep ? result(step.operands[1]) : nullptr;
    step.reduce_rows({terms, count_over(step.spans), length, length, scratch(0), factors});
    return scratch(0);
  }
  Folder folder(step.primitive, step.reduce_rows, step.size, scratch(0), scratch(1));
  for (size_t axis = kBoxRank; axis-- > 0;) {
    if (!contains(spans & ~step.spans, axis)) continue;
    const BoxAxes within = (1U << axis) - 1;
    spans &= ~(1U << axis);
    terms = folder.fold(terms, {count_over(spans & ~within), extents_[axis], count_over(spans & within)});
  }
  return terms;
}

void TileCursor::accumulate(const Step& step, std::byte* sum, const std::byte* terms, bool is_first) const {
  const int64_t count = count_over(step.spans);
  is_first ? void(std::memcpy(sum, terms, count * step.size)) : step.primitive(sum, terms, terms, sum, count);
}

std::span<std::byte> TileCursor::total_of(int step) const {
  const Step& own = program_.steps()[step];
  return {buffers_ + own.buffer, static_cast<size_t>(count_over(own.spans) * own.size)};
}

// The first run of tiles is added up in the total, and each later one beside it.
void TileCursor::run_pass(size_t pass, Range tiles) {
  const bool stores = program_.stores_early() && pass + 1 == program_.passes().size();
  for (int64_t done = 0; done < tiles.size(); ++done) {
    move_to(program_.tiling().reduced(), tiles.begin + done);
    const bool is_later_run = done >= kTilesPerRun;
    const bool ends_run = (done + 1) % kTilesPerRun == 0 || done + 1 == tiles.size();
    for (const int step : program_.passes()[pass]) {
      const Step& own = program_.steps()[step];
      const std::span total = total_of(step);
      std::byte* const sum = total.data() + (is_later_run ? total.size() : 0);
      accumulate(own, sum, reduce_tile(own), done % kTilesPerRun == 0);
      if (is_later_run && ends_run) accumulate(own, total.data(), sum, false);
      results_[step] = total.data();
    }
    if (stores) store_points();
  }
}

void TileCursor::join_reductions(int step, const std::byte* first, int64_t stride, int64_t count) {
  std::byte* const total = total_of(step).data();
  for (int64_t part = 0; part < count; ++part)
    accumulate(program_.steps()[step], total, first + part * stride, part == 0);
  results_[step] = total;
}

void TileCursor::compute(Range positions, void* out, bool in_place) {
  auto* to = static_cast<std::byte*>(out);
  const Value value = nest_.stores[0].value;
  const BoxAxes spans = program_.tiling().in_box(nest_.long_axes());
  while (positions.size() > 0) {
    // The largest tile that starts here, and is contiguous.
    int64_t rest = positions.begin;
    int64_t count = 1;
    bool is_whole = true;
    for (const Tiling::Axis& axis : program_.tiling().kept()) {
      const int64_t first = rest % axis.extent;
      const int64_t length =
          is_whole ? std::min({axis.step, axis.extent - first, positions.size() / count}) : 1;
      move_along(axis, {first, first + length});
      is_whole = length == axis.extent;
      count *= length;
      rest /= axis.extent;
    }
    forget_stale_results();
    first_input_ = in_place ? to : nullptr;
    write(value, spans, {to, dense_strides(spans)});
    positions.begin += count;
    to += count * size_of(nest_[value].dtype);
  }
}

}  // namespace graven::dnn::cpu
