// The last part is asked for its element at a position of the space. It asks the parts that it reads for
// theirs, and so on, until the inputs of the Call are loaded. A reshape changes no position, and so costs
// nothing.
#include "dnn/loops/lowering.h"

#include <algorithm>

#include "base/parts.h"
#include "dnn/geometry.h"
#include "dnn/loops/builder.h"
#include "dnn/loops/moves.h"
#include "dnn/loops/shortcuts.h"
#include "schema/indexing.h"
#include "schema/normalization.h"
#include "schema/reduce.h"
#include "schema/sampling.h"
#include "schema/tensor.h"

namespace graven::dnn::loops {
namespace {

using enum ElemwiseMode;

constexpr size_t kMostInstructions = 256;  // Unless there is only one part.
constexpr size_t kMostPieces = 48;
// How often a part that calculates may do so for each of its elements.
constexpr int64_t kMostRepeats = 4;
constexpr bool kHasNarrowFloats = kHasDType<Half> || kHasDType<BFloat16>;

// An element of output 0 of a part.
struct Element {
  size_t part;
  Position position;
  Value guard = kNoValue;

  bool operator==(const Element&) const = default;
};

// An element of an input of the Call, which may stand for the result of a part.
struct Operand {
  size_t input;
  Position position;
};

DType arithmetic_type(DType dtype) {
  return is_narrow_float(dtype) ? DType::Float32 : dtype;
}

// One attempt, over one space.
class Lowering {
 public:
  struct Row {
    std::string_view op;
    Value (Lowering::*lower)(const Element&);
    bool calculates = false;
    bool joins_regions = true;
    bool Abilities::* needs = nullptr;
  };
  static std::span<const Row> rows();

  Lowering(const Fusion& fusion, const Space& space, const Abilities& abilities)
      : fusion_(fusion), abilities_(abilities), added_(space.added), builder_(space) {
    size_t first_input = 0;
    for (const Problem& part : fusion.parts) {
      first_inputs_.push_back(first_input);
      first_input += part.inputs.size();
      for (const TensorDesc& input : part.inputs) input_dtypes_.push_back(input.dtype);
    }
  }

  std::optional<Nest> run() {
    const Element last{fusion_.parts.size() - 1, builder_.position_over(~added_)};
    const Value result = evaluate(last);
    for (size_t output = 0; output < fusion_.kept.size() && !has_stopped(); ++output) store_kept(output);
    if (has_stopped() || std::ranges::any_of(known_, [&](const Known& known) { return is_wasteful(known); }))
      return std::nullopt;
    builder_.store(fusion_.kept.size(), last.position, result);
    return builder_.finish();
  }

  const std::optional<Space>& better_space() const { return builder_.better_space(); }

 private:
  struct Known {
    Element element;
    Value value;
    bool calculates;
  };

  const Nest& nest() const { return builder_.nest(); }
  bool has_stopped() const { return has_failed_ || better_space(); }
  bool is_kept(size_t part) const { return std::ranges::count(fusion_.kept, part) > 0; }
  // Gives a value that nothing will use.
  Value give_up() {
    has_failed_ = true;
    return 0;
  }

  Value evaluate(const Element& element) {
    if (const auto known = std::ranges::find(known_, element, &Known::element); known != known_.end())
      return known->value;
    const auto row = std::ranges::find(rows(), fusion_[element.part].op, &Row::op);
    const bool is_too_long = fusion_.parts.size() > 1 && nest().program.size() > kMostInstructions;
    if (has_stopped() || is_too_long || row == rows().end() || row->lower == nullptr) return give_up();
    const Value value = (this->*row->lower)(element);
    known_.push_back({element, value, row->calculates});
    return value;
  }

  Value evaluate(const Operand& operand, Value guard) {
    if (const std::optional<size_t>& source = fusion_.sources[operand.input])
      return evaluate(Element{*source, operand.position, guard});
    return builder_.add({.op = Op::Load,
                         .dtype = input_dtypes_[operand.input],
                         .operands = {builder_.index(operand.position)},
                         .numbers = {static_cast<int64_t>(operand.input)},
                         .guard = guard});
  }

  Value read(const Element& reader, size_t input, const Position& position) {
    return evaluate({first_inputs_[reader.part] + input, position}, reader.guard);
  }

  // In the type that arithmetic on it happens in.
  Value read_wide(const Element& reader, size_t input, const Position& position) {
    return builder_.cast(read(reader, input, position),
                         arithmetic_type(fusion_[reader.part].inputs[input].dtype));
  }

  // How often the nest comes to an element.
  int64_t visits(const Position& position) const {
    return (builder_.axes_of(position) & nest().reduced) != 0 ? nest().count() : nest().line_count();
  }

  bool is_wasteful(const Known& known) const {
    const Problem& part = fusion_[known.element.part];
    return known.calculates && visits(known.element.position) > kMostRepeats * part.outputs[0].count() &&
           !strided_move(part);
  }

  void store_kept(size_t output) {
    const size_t part = fusion_.kept[output];
    const int64_t count = fusion_[part].outputs[0].count();
    const auto whole = std::ranges::find_if(known_, [&](const Known& known) {
      const Element& element = known.element;
      return element.part == part && element.guard == kNoValue && visits(element.position) == count &&
             builder_.enumerates(element.position, count);
    });
    if (whole == known_.end()) {
      give_up();
    } else {
      builder_.store(output, whole->element.position, whole->value);
    }
  }

  Value elemwise(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const TensorDesc& y = problem.outputs[0];
    std::vector<Value> values;
    for (const TensorDesc& input : problem.inputs) {
      const Position position = builder_.offset_at(broadcast_indexer(input.shape, y.shape), element.position);
      values.push_back(read_wide(element, values.size(), position));
    }
    for (const schema::Instruction& step : elemwise_program(problem)) {
      std::vector<Value> operands;
      for (const size_t operand : {step.a(), step.b(), step.c()}) {
        if (std::ssize(operands) < signature(step.mode()).arity) operands.push_back(values[operand]);
      }
      const Value test = has_narrow_signs() ? test_narrow_floats(builder_, step.mode(), operands) : kNoValue;
      values.push_back(test != kNoValue
                           ? test
                           : builder_.compute(step.mode(), std::move(operands), is_narrow_float(y.dtype)));
    }
    return converted(values.back(), y.dtype);
  }

  bool has_narrow_signs() const { return kHasNarrowFloats && abilities_.has_narrow_signs; }

  Value converted(Value value, DType dtype) {
    const Value narrow =
        has_narrow_signs() && is_narrow_float(dtype) ? exactly_narrow(builder_, value) : kNoValue;
    return builder_.cast(narrow != kNoValue ? narrow : value, dtype);
  }

  Value cast(const Element& element) {
    return converted(read(element, 0, element.position), fusion_[element.part].outputs[0].dtype);
  }

  Value quantize(const Element& element) {
    if (!abilities_.quantizes) return give_up();
    const Problem& problem = fusion_[element.part];
    const TensorDesc& y = problem.outputs[0];
    const auto parameter = [&](size_t input) {
      return read(
          element, input,
          builder_.offset_at(broadcast_indexer(problem.inputs[input].shape, y.shape), element.position));
    };
    return builder_.add({.op = Op::Quantize,
                         .dtype = y.dtype,
                         .operands = {read(element, 0, element.position), parameter(1),
                                      builder_.cast(parameter(2), DType::Int32)}});
  }

  Value iota(const Element& element) {
    return builder_.cast(builder_.index(element.position), fusion_[element.part].outputs[0].dtype);
  }

  Value move(const Element& element) {
    const std::optional<Indexer> indexer = strided_move(fusion_[element.part]);
    return indexer ? read(element, 0, builder_.offset_at(*indexer, element.position)) : give_up();
  }

  // The same element, before any strided moves.
  Operand origin_of(Operand operand) {
    while (const std::optional<size_t>& source = fusion_.sources[operand.input]) {
      const std::optional<Indexer> indexer = is_kept(*source) ? std::nullopt : strided_move(fusion_[*source]);
      if (!indexer) break;
      operand = {first_inputs_[*source], builder_.offset_at(*indexer, operand.position)};
    }
    return operand;
  }

  // pieces[piece]. Where they are all loaded, or all come from one part, only the position is chosen.
  Value choose(Value piece, const std::vector<Operand>& pieces, Value guard) {
    Shape inputs;
    std::vector<Position> positions;
    for (const Operand& operand : pieces) {
      inputs.push_back(static_cast<int64_t>(operand.input));
      positions.push_back(operand.position);
    }
    const DType dtype = input_dtypes_[inputs[0]];
    const std::optional<size_t>& source = fusion_.sources[inputs[0]];
    if (std::ranges::any_of(inputs, [&](int64_t input) { return fusion_.sources[input] != source; })) {
      std::vector<Value> values;
      for (const Operand& operand : pieces)
        values.push_back(evaluate(operand, builder_.guard(piece, values.size(), guard)));
      return builder_.add({.op = Op::Choose, .dtype = dtype, .operands = values, .piece = piece});
    }
    if (source) return evaluate(Element{*source, builder_.choose(piece, positions), guard});
    return builder_.add({Op::Load, dtype, {builder_.affine(piece, positions)}, inputs, piece, guard});
  }

  struct AroundAxis {
    Position outer, along, inner;
  };

  AroundAxis around(const AxisSplit& split, const Position& position) {
    Builder::Division low = builder_.divide(position, split.inner);
    Builder::Division high = builder_.divide(low.quotient, split.extent);
    return {std::move(high.quotient), std::move(high.remainder), std::move(low.remainder)};
  }

  static Position position_of(const AxisSplit& split, const AroundAxis& at) {
    return (at.outer * split.extent + at.along) * split.inner + at.inner;
  }

  Value concat(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const int64_t axis = problem.param.as<schema::AxisParam>().axis;
    const AxisSplit y = split_at(problem.outputs[0].shape, axis);
    std::vector<size_t> inputs;
    Shape lengths;
    for (size_t input = 0; input < problem.inputs.size(); ++input) {
      const int64_t length = split_at(problem.inputs[input].shape, axis).extent;
      if (length == 0) continue;
      inputs.push_back(input);
      lengths.push_back(length);
    }
    if (inputs.size() == 1) return read(element, inputs[0], element.position);
    if (inputs.size() > kMostPieces) return give_up();

    const AroundAxis at = around(y, element.position);
    const Builder::Cut cut = builder_.cut(at.along, lengths);
    std::vector<Operand> pieces;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Position position =
          position_of({y.outer, lengths[i], y.inner}, {at.outer, cut.within[i], at.inner});
      pieces.push_back(origin_of({first_inputs_[element.part] + inputs[i], position}));
    }
    return choose(cut.piece, pieces, element.guard);
  }

  // Takes the padding off one axis after another.
  Value pad(const Element& element) {
    using schema::BorderMode;
    const Problem& problem = fusion_[element.part];
    const BorderMode mode = problem.param.as<schema::PadParam>().mode;
    if (problem.inputs[0].count() == 0) return give_up();
    Shape shape = problem.outputs[0].shape;
    Element inside = element;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const int64_t length = problem.inputs[0].shape[axis];
      const int64_t before = problem.dims[axis];
      const int64_t after = shape[axis] - length - before;
      if (before + after == 0) continue;
      AroundAxis at = around(split_at(shape, axis), inside.position);
      const auto [piece, within] = builder_.cut(at.along, {before, length, after});
      if (mode == BorderMode::Constant) {
        at.along = within[1];
        inside.guard = builder_.guard(piece, 1, inside.guard);
      } else if (mode == BorderMode::Edge) {
        at.along = builder_.choose(piece, {{}, within[1], {length - 1}});
      } else if (std::max(before, after) >= length) {
        return give_up();
      } else if (mode == BorderMode::Wrap) {
        at.along = builder_.choose(piece, {within[0] + (length - before), within[1], within[2]});
      } else {
        at.along =
            builder_.choose(piece, {within[0] * -1 + before, within[1], within[2] * -1 + (length - 2)});
      }
      shape[axis] = length;
      inside.position = position_of(split_at(shape, axis), at);
    }
    const Value x = read(inside, 0, inside.position);
    if (inside.guard == element.guard) return x;
    return builder_.add({.op = Op::Choose,
                         .dtype = problem.outputs[0].dtype,
                         .operands = {read(element, 1, {}), x},
                         .piece = inside.guard});
  }

  Value gather(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const AxisSplit x = split_at(problem.inputs[0].shape, problem.param.as<schema::AxisParam>().axis);
    if (x.extent == 0) return give_up();
    AroundAxis at = around({x.outer, problem.inputs[1].count(), x.inner}, element.position);
    at.along = builder_.checked_index(read(element, 1, at.along), x.extent, element.guard);
    return read(element, 0, position_of(x, at));
  }

  Value gather_elements(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const int64_t axis = problem.param.as<schema::AxisParam>().axis;
    const Shape& x = problem.inputs[0].shape;
    if (x[axis] == 0) return give_up();
    Shape strides = contiguous_strides(x);
    const int64_t stride = std::exchange(strides[axis], 0);
    const Position line =
        builder_.offset_at(make_indexer(problem.outputs[0].shape, strides), element.position);
    const Position along = builder_.checked_index(read(element, 1, element.position), x[axis], element.guard);
    return read(element, 0, line + along * stride);
  }

  Value resize(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const std::optional<LinearSampling> sampling = linear_sampling(problem);
    if (!sampling) return move(element);
    const AxisSplit x = split_at(problem.inputs[0].shape, problem.param.as<schema::ResizeParam>().axis);
    AroundAxis at = around({x.outer, problem.dims[0], x.inner}, element.position);
    // As one term, for which no axis is split.
    const Position numerator = at.along * sampling->step + sampling->start;
    const auto [next, fraction] =
        builder_.divide(Position::of(builder_.index(numerator), numerator.most() + 1), sampling->denominator);

    const Builder::Cut from_start = builder_.cut(next, {1, x.extent});
    at.along = builder_.choose(from_start.piece, {{}, from_start.within[1]});
    const Value before = read_wide(element, 0, position_of(x, at));
    const Builder::Cut from_end = builder_.cut(next, {x.extent, 1});
    at.along = builder_.choose(from_end.piece, {from_end.within[0], {x.extent - 1}});
    const Value after = read_wide(element, 0, position_of(x, at));

    const auto weighted = [&](Value pixel, const Position& share) {
      const Value weight =
          builder_.compute(Multiply, {builder_.cast(builder_.index(share), nest()[pixel].dtype),
                                      literal_like(pixel, 1 / static_cast<double>(sampling->denominator))});
      return builder_.compute(Multiply, {pixel, weight});
    };
    const Value mixed = builder_.compute(
        Add, {weighted(before, fraction * -1 + sampling->denominator), weighted(after, fraction)});
    // A pixel without weight must not spread an infinity.
    const Value is_between = builder_.cast(builder_.index(fraction), DType::Bool);
    return builder_.cast(builder_.compute(Where, {is_between, mixed, before}), problem.outputs[0].dtype);
  }

  // Makes the axes that `along` runs through the reduced ones, if they have no other part in the element.
  bool spans_line(const Element& element, const AxisSplit& split, const AroundAxis& at) {
    if (split.extent == 1) return true;
    const AxisSet axes = builder_.axes_of(at.along);
    const AxisSet others = builder_.axes_of(at.outer) | builder_.axes_of(at.inner);
    return element.guard == kNoValue && builder_.enumerates(at.along, split.extent) && (axes & others) == 0 &&
           nest().count() <= split.lines() * split.extent && builder_.reduce_over(axes);
  }

  Value over_line(ElemwiseMode mode, Value value, int64_t length) {
    if (length == 1) return value;
    const bool may_sum_bytes = (kHasDType<int8_t> || kHasDType<uint8_t>) && mode == Add;
    const Value sum = may_sum_bytes ? sum_of_dequantized(builder_, value, length) : kNoValue;
    return sum != kNoValue ? sum : builder_.reduce(mode, value);
  }

  Value literal_like(Value other, double value) { return builder_.literal(value, nest()[other].dtype); }

  Value mean_over_line(Value value, int64_t length) {
    return builder_.compute(
        Divide, {over_line(Add, value, length), literal_like(value, static_cast<double>(length))});
  }

  Value softmax(const Element& element) {
    const auto& param = fusion_[element.part].param.as<schema::SoftmaxParam>();
    const TensorDesc& y = fusion_[element.part].outputs[0];
    const AxisSplit split = split_at(y.shape, param.axis);
    if (!spans_line(element, split, around(split, element.position))) return give_up();
    const Value x = read_wide(element, 0, element.position);
    const Value shifted = builder_.compute(Subtract, {x, over_line(Max, x, split.extent)});
    const Value weight = builder_.compute(Exp, {shifted}, is_narrow_float(y.dtype));
    const Value total = over_line(Add, weight, split.extent);
    return builder_.cast(param.log
                             ? builder_.compute(Subtract, {shifted, builder_.compute(Log, {total})})
                             : builder_.compute(Multiply, {weight, builder_.compute(Reciprocal, {total})}),
                         y.dtype);
  }

  Value layer_norm(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const auto& param = problem.param.as<schema::LayerNormParam>();
    const int64_t rows = problem.outputs[1].count();
    const AxisSplit split{rows, problem.outputs[0].count() / rows, 1};
    const AroundAxis at = around(split, element.position);
    if (!spans_line(element, split, at)) return give_up();

    const Value x = read_wide(element, 0, element.position);
    const Value mean = param.rms ? literal_like(x, 0) : mean_over_line(x, split.extent);
    const Value centered = param.rms ? x : builder_.compute(Subtract, {x, mean});
    const Value variance = mean_over_line(builder_.compute(Multiply, {centered, centered}), split.extent);
    const Value radicand = builder_.compute(Add, {variance, literal_like(x, param.epsilon)});
    const Value scale = builder_.compute(Reciprocal, {builder_.compute(Sqrt, {radicand})});
    Value y = builder_.compute(Multiply, {centered, scale});
    if (problem.inputs.size() == 3) {
      y = builder_.compute(Multiply, {y, read_wide(element, 1, at.along)});
      y = builder_.compute(Add, {y, read_wide(element, 2, at.along)});
    }
    if (element.part + 1 == fusion_.parts.size()) {
      if (visits(at.outer) != rows) return give_up();
      builder_.store(fusion_.kept.size() + 1, at.outer, mean);
      builder_.store(fusion_.kept.size() + 2, at.outer, scale);
    }
    return builder_.cast(y, problem.outputs[0].dtype);
  }

  Value batch_norm(const Element& element) {
    const Problem& problem = fusion_[element.part];
    const auto& param = problem.param.as<schema::BatchNormParam>();
    if (param.mode != schema::BatchNormMode::Inference) return give_up();
    const TensorDesc& y = problem.outputs[0];
    const Position channel =
        builder_.offset_at(broadcast_indexer(problem.inputs[1].shape, y.shape), element.position);
    const bool is_wide = problem.inputs[1].dtype == DType::Float64 || y.dtype == DType::Float64;
    const auto operand = [&](size_t input) {
      return builder_.cast(read(element, input, input == 0 ? element.position : channel),
                           is_wide ? DType::Float64 : DType::Float32);
    };
    const Value radicand = builder_.compute(Add, {operand(4), literal_like(operand(4), param.epsilon)});
    const Value scale = builder_.compute(Divide, {operand(1), builder_.compute(Sqrt, {radicand})});
    const Value scaled =
        builder_.compute(Multiply, {builder_.compute(Subtract, {operand(0), operand(3)}), scale});
    return builder_.cast(builder_.compute(Add, {scaled, operand(2)}), y.dtype);
  }

  // Over the axes that its position does not depend on. If there are none, the space needs another.
  Value reduce(const Element& element) {
    using schema::ReduceMode;
    const auto& param = fusion_[element.part].param.as<schema::ReduceParam>();
    const TensorDesc& x = fusion_[element.part].inputs[0];
    const bool has_known_type = is_float(x.dtype) || abilities_.reduces_integers;
    if (!has_known_type || x.count() == 0 || element.guard != kNoValue) return give_up();
    const ReduceGeometry g = reduce_geometry(x.shape, param.axes);
    const int64_t length = g.reduced.count();
    Position position = builder_.offset_at(g.kept, element.position);
    if (length > 1) {
      const AxisSet axes = nest().long_axes() & ~builder_.axes_of(element.position);
      if (axes == 0 && nest().reduced == 0) builder_.ask_for_reduced_axis(length);
      if (nest().count_over(axes) != length || nest().count() > x.count() || !builder_.reduce_over(axes))
        return give_up();
      position = position + builder_.offset_at(g.reduced, builder_.position_over(axes));
    }
    const Value value = read_wide(element, 0, position);
    switch (param.mode) {
      case ReduceMode::Sum: return builder_.cast(over_line(Add, value, length), x.dtype);
      case ReduceMode::Mean:
        return builder_.cast(mean_over_line(builder_.cast(value, accumulator_of(x.dtype)), length), x.dtype);
      case ReduceMode::Max: return builder_.cast(over_line(Max, value, length), x.dtype);
      case ReduceMode::Min: return builder_.cast(over_line(Min, value, length), x.dtype);
      default: return builder_.cast(over_line(Multiply, value, length), x.dtype);
    }
  }

  const Fusion& fusion_;
  Abilities abilities_;
  AxisSet added_;
  Builder builder_;
  std::vector<size_t> first_inputs_;  // By part.
  std::vector<DType> input_dtypes_;
  std::vector<Known> known_;
  bool has_failed_ = false;
};

// So that a runtime for given models links only the lowerings of their operators.
template <size_t kCount>
constexpr std::array<Lowering::Row, kCount> for_given_operators(const Lowering::Row (&all)[kCount]) {
  std::array<Lowering::Row, kCount> rows = std::to_array(all);
  for (Lowering::Row& row : rows) {
    if (!has_part(Part::Kind::Operator, row.op)) row.lower = nullptr;
  }
  return rows;
}

std::span<const Lowering::Row> Lowering::rows() {
  static constexpr auto kRows = for_given_operators({
      {"Elemwise", &Lowering::elemwise, true},
      {"FusedElemwise", &Lowering::elemwise, true},
      {"Cast", &Lowering::cast},
      {.op = "Quantize", .lower = &Lowering::quantize, .calculates = true, .needs = &Abilities::quantizes},
      {.op = "Dequantize", .lower = &Lowering::quantize, .calculates = true, .needs = &Abilities::quantizes},
      {"Iota", &Lowering::iota},
      {"Transpose", &Lowering::move},
      {"Slice", &Lowering::move},
      {"Broadcast", &Lowering::move},
      {"Resize", &Lowering::resize, true},
      {"Concat", &Lowering::concat},
      {"Pad", &Lowering::pad},
      {"Gather", &Lowering::gather},
      {.op = "GatherElements", .lower = &Lowering::gather_elements, .needs = &Abilities::gathers_elements},
      {"Softmax", &Lowering::softmax, true},
      {"LayerNorm", &Lowering::layer_norm, true},
      {"Reduce", &Lowering::reduce, true},
      // Passes have folded all but a few.
      {.op = "BatchNorm", .lower = &Lowering::batch_norm, .calculates = true, .joins_regions = false},
  });
  return kRows;
}

// Of a LayerNorm over no elements, whose statistics are 0 / 0.
Nest empty_statistics(const Problem& problem) {
  const TensorDesc& mean = problem.outputs[1];
  Builder builder({{mean.count()}});
  const Value nan = builder.literal(NAN, mean.dtype);
  const bool is_rms = problem.param.as<schema::LayerNormParam>().rms;
  builder.store(1, builder.position_over(1), is_rms ? builder.literal(0, mean.dtype) : nan);
  builder.store(2, builder.position_over(1), nan);
  return builder.finish();
}

}  // namespace

std::optional<Nest> lower(const Fusion& fusion, const Abilities& abilities) {
  if (std::ranges::any_of(fusion.parts, [](const Problem& part) { return part.outputs[0].count() == 0; })) {
    if (fusion.parts.size() > 1 || !fusion[0].is<op::LayerNorm>()) return std::nullopt;
    return empty_statistics(fusion[0]);
  }
  for (Space space{{fusion.parts.back().outputs[0].count()}};;) {
    Lowering lowering(fusion, space, abilities);
    std::optional<Nest> nest = lowering.run();
    if (!lowering.better_space()) return nest;
    space = *lowering.better_space();
  }
}

Fusion alone(const Problem& problem) {
  return {{problem}, std::vector<std::optional<size_t>>(problem.inputs.size())};
}

FusionRules region_rules(KernelPtr (*create)(const Fusion& fusion), const Abilities& abilities) {
  FusionRules rules;
  for (const Lowering::Row& row : Lowering::rows()) {
    if (row.needs != nullptr && !(abilities.*row.needs)) continue;
    if (row.joins_regions) rules.push_back({row.op, kRegionRule, [](const Dag&) { return Match(); }, create});
  }
  return rules;
}

}  // namespace graven::dnn::loops
