// Value N of the program is the variable vN. It is an array over the turns (t) and the lanes (l) of a thread,
// if it differs between them, and each instruction is one statement for all of those.
#include "dnn/cuda/loops/generator/source.h"

#include <algorithm>

namespace graven::dnn::cuda {
namespace {

using namespace loops;
using Address = LoopSource::Address;
using Texts = std::vector<std::string>;

constexpr const char* kEachTurnInside = "GRAVEN_FOR(t, kTurns) if (is_inside[t])";

std::string type_name(DType dtype) {
  return fmt::format("{}_t", dtype);
}

std::string mode_name(ElemwiseMode mode) {
  return fmt::format("Mode::{}", schema::EnumNameElemwiseMode(mode));
}

class Printer {
 public:
  Printer(const Nest& nest, const ThreadLayout& layout)
      : nest_(nest),
        s_(layout),
        slots_(nest),
        turn_axes_(nest.reduced != 0 ? nest.reduced : 1U << layout.turn_axis),
        variance_(layout.streams ? variance_of(nest) : std::nullopt),
        is_printed_(nest.program.size()) {}

  LoopSource print() {
    // A loop is often too short for the next kernel to get ready in.
    line("let_next_kernel_start();");
    nest_.reduced == 0 ? place_points() : place_lines();
    if (!s_.streams) load_constants();
    line("await_kernel_before();");
    for (Value value = 0; value < std::ssize(nest_.program); ++value) {
      if (variance_ && value == variance_->squares) {
        declare(value);
        assign(value, fmt::format("spread.around(l % {}, {})", line_width(), name(variance_->mean)));
      } else if (nest_[value].op == Op::Reduce) {
        print_reduction(value);
      } else if (!s_.streams || !has_turns(value)) {
        print_instruction(value);
      }
    }
    print_last_pass();
    source_.text =
        fmt::format(R"(#include "dnn/cuda/loops/generator/prelude.cuh"
using namespace graven::dnn::cuda;
using Index = {};
constexpr int kLanes = {}, kTurns = {}, kMostThreads = {};
struct Arguments {{
  void* addresses[{}];
  int64_t numbers[{}];
}};
extern "C" __global__ void __launch_bounds__(kMostThreads) {}(const __grid_constant__ Arguments a) {{
constexpr int l = 0;
{}}}
)",
                    s_.has_short_indices ? "int" : "int64_t", s_.lanes, s_.turns, ThreadLayout::kMostThreads,
                    source_.addresses.size(), slots_.count(), kLoopKernelName, body_);
    return std::move(source_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<const Args&...> format, const Args&... args) {
    fmt::vformat_to(std::back_inserter(body_), format, fmt::make_format_args(args...));
    body_ += '\n';
  }

  // Arguments.

  static std::string bits(size_t slot) { return fmt::format("a.numbers[{}]", slot); }
  static std::string number(size_t slot) { return fmt::format("Index({})", bits(slot)); }
  // As the two arguments of `quotient`.
  static std::string divisor(size_t slot) { return fmt::format("{}, {}", number(slot), bits(slot + 1)); }
  size_t slot_of_axis(size_t axis) const { return slots_.of(static_cast<Value>(axis)); }

  std::string address(Address wanted, std::string_view type) {
    const auto place = std::ranges::find(source_.addresses, wanted) - source_.addresses.begin();
    if (place == std::ssize(source_.addresses)) source_.addresses.push_back(wanted);
    return fmt::format("static_cast<{}*>(a.addresses[{}])", type, place);
  }

  // Values.

  bool has_turns(Value value) const { return (nest_[value].axes & turn_axes_) != 0; }
  Variation variation(Value value) const {
    return value == kNoValue ? Variation::None : s_.variations[value];
  }
  bool has_lanes(Value value) const { return variation(value) == Variation::Any; }
  bool is_whole_vector(Value offset, Value guard) const {
    return variation(offset) == Variation::Consecutive && variation(guard) == Variation::None;
  }

  std::string lanes_of(Value value) const {
    return fmt::format("v{}{}", value, has_turns(value) ? "[t]" : "");
  }

  std::string name(Value value) const {
    if (variation(value) == Variation::Consecutive) return fmt::format("({} + l)", lanes_of(value));
    return lanes_of(value) + (has_lanes(value) ? "[l]" : "");
  }

  static std::string loops_over(bool turns, bool lanes) {
    return fmt::format("{}{}", turns ? "GRAVEN_FOR(t, kTurns) " : "", lanes ? "GRAVEN_FOR(l, kLanes) " : "");
  }

  void declare(Value value) {
    line("{} v{}{}{};", nest_[value].is_index() ? "Index" : type_name(nest_[value].dtype), value,
         has_turns(value) ? "[kTurns]" : "", has_lanes(value) ? "[kLanes]" : "");
    is_printed_[value] = true;
  }

  void assign(Value value, const std::string& expression) {
    line("{}{}{} = {};", loops_over(has_turns(value), has_lanes(value)), lanes_of(value),
         has_lanes(value) ? "[l]" : "", expression);
  }

  // choices[piece]
  std::string chosen(Value piece, const Texts& choices) const {
    std::string text = choices[0];
    for (size_t i = 1; i < choices.size(); ++i)
      text = fmt::format("pick({} == {}, {}, {})", name(piece), i, choices[i], text);
    return text;
  }

  // Choosing each stride, rather than each sum, is work that the turns can share.
  std::string sum(const Instruction& affine, size_t slot) const {
    const size_t width = affine.operands.size() + 1;
    Texts terms;
    for (size_t column = 0; column < width; ++column) {
      const std::string operand = column > 0 ? name(affine.operands[column - 1]) : "1";
      if (affine.numbers[column] == 1) terms.push_back(operand);
      if (affine.numbers[column] != LoopForm::kAnyStride) continue;
      Texts choices;
      for (size_t at = column; at < affine.numbers.size(); at += width) choices.push_back(number(slot + at));
      terms.push_back(fmt::format("{} * {}", chosen(affine.piece, choices), operand));
    }
    return terms.empty() ? "0" : join(terms, " + ");
  }

  static std::string bounds_reached(const std::string& index, size_t slot, size_t count) {
    Texts tests;
    for (size_t bound = 0; bound < count; ++bound)
      tests.push_back(fmt::format("({} >= {})", index, number(slot + bound)));
    return join(tests, " + ");
  }

  std::string loaded_address(const Instruction& load) {
    Texts tensors;
    for (const size_t input : load.numbers)
      tensors.push_back(address({Address::Of::Input, input}, "const " + type_name(load.dtype)));
    return fmt::format("{} + ({})", chosen(load.piece, tensors), name(load.operands[0]));
  }

  std::string computed(const Instruction& step, const Texts& operands) const {
    if (step.mode == ElemwiseMode::Where) return fmt::format("pick({})", join(operands));
    return fmt::format("compute<{}, {}>({})", mode_name(step.mode), step.is_coarse, join(operands));
  }

  // Regardless of its guard.
  std::string expression(Value value) {
    const Instruction& instruction = nest_[value];
    const size_t slot = slots_.of(value);
    Texts operands;
    for (Value operand : instruction.operands) operands.push_back(name(operand));
    switch (instruction.op) {
      case Op::Affine: return sum(instruction, slot);
      case Op::Quotient: return fmt::format("quotient({}, {})", operands[0], divisor(slot));
      case Op::Remainder: return fmt::format("modulo({}, {})", operands[0], divisor(slot));
      case Op::Piece: return bounds_reached(operands[0], slot, instruction.numbers.size());
      case Op::Guard: return fmt::format("{} == {}", name(instruction.piece), instruction.numbers[0]);
      case Op::Index:
        return fmt::format("checked_index({}, {}, {})", operands[0], number(slot),
                           address({Address::Of::Fault}, "void"));
      case Op::Load: return fmt::format("*({})", loaded_address(instruction));
      case Op::Literal:
        return fmt::format("{}({})",
                           instruction.dtype == DType::Float64 ? "__longlong_as_double" : "__int_as_float",
                           bits(slot));
      case Op::Compute: return computed(instruction, operands);
      case Op::Cast: return fmt::format("convert<{}>({})", type_name(instruction.dtype), operands[0]);
      case Op::Choose: return chosen(instruction.piece, operands);
      default: fail("an axis or a reduction is no expression");
    }
  }

  void print_instruction(Value value) {
    if (is_printed_[value]) return;
    const Instruction& instruction = nest_[value];
    const bool is_guarded = instruction.guard != kNoValue;
    declare(value);
    if (instruction.op == Op::Load && is_whole_vector(instruction.operands[0], instruction.guard)) {
      line("{}load_vector({}, {}, {});", loops_over(has_turns(value), false), lanes_of(value),
           loaded_address(instruction), is_guarded ? name(instruction.guard) : "true");
    } else if (instruction.op == Op::Cast && has_lanes(instruction.operands[0])) {
      line("{}convert_vector({}, {});", loops_over(has_turns(value), false), lanes_of(value),
           lanes_of(instruction.operands[0]));
    } else if (is_guarded) {
      assign(value, fmt::format("{} ? {} : {}()", name(instruction.guard), expression(value),
                                instruction.is_index() ? "Index" : type_name(instruction.dtype)));
    } else {
      assign(value, expression(value));
    }
  }

  void print_with_dependencies(Value value) {
    if (is_printed_[value]) return;
    for (Value dependency : nest_[value].dependencies()) print_with_dependencies(dependency);
    print_instruction(value);
  }

  // Which values are of this kind, or depend on one that is.
  template <class Kind>
  std::vector<bool> reached_from(Kind is_of_kind) const {
    std::vector<bool> is_reached;
    for (const Instruction& instruction : nest_.program) {
      is_reached.push_back(
          is_of_kind(instruction) ||
          std::ranges::any_of(instruction.dependencies(), [&](Value value) { return is_reached[value]; }));
    }
    return is_reached;
  }

  // They can come from memory while the kernel before is still running.
  void load_constants() {
    const std::vector<bool> must_wait = reached_from([&](const Instruction& instruction) {
      const auto is_constant = [&](int64_t input) { return s_.is_constant[input]; };
      return instruction.op == Op::Reduce || instruction.op == Op::Index ||
             (instruction.op == Op::Load && !std::ranges::all_of(instruction.numbers, is_constant));
    });
    for (Value value = 0; value < std::ssize(nest_.program); ++value) {
      if (nest_[value].op == Op::Load && !must_wait[value]) print_with_dependencies(value);
    }
  }

  // Threads. A turn beyond the end repeats the last one, and `is_inside` keeps it from having any effect.

  std::string scaled(size_t axis, const std::string& steps) const {
    return axis == s_.vector_axis ? fmt::format("({}) * kLanes", steps) : steps;
  }

  // From the innermost outwards, but for the vector axis, which is first, and then the run and cross axes.
  std::vector<size_t> in_order_of_threads(AxisSet axes) const {
    std::vector<size_t> order;
    for (size_t axis = nest_.extents.size(); axis-- > 0;) {
      if (contains(axes, axis)) order.push_back(axis);
    }
    std::ranges::stable_partition(order, [&](size_t axis) { return axis == s_.cross_axis; });
    if (nest_.reduced == 0 && s_.cross_axis)
      std::ranges::stable_partition(order, [&](size_t axis) { return axis == s_.run_axis; });
    std::ranges::stable_partition(order, [&](size_t axis) { return axis == s_.vector_axis; });
    return order;
  }

  void place_points() {
    const std::vector<size_t> order = in_order_of_threads(~AxisSet{});
    line("Index rest = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x);");
    for (size_t axis : order) {
      const bool is_cut = axis == s_.run_axis && s_.cross_axis;
      line("Index step{} = take(rest, {});", axis, divisor(is_cut ? Slots::kRun : slot_of_axis(axis)));
      if (axis != s_.cross_axis) continue;
      line("step{} += take(rest, {}) * {};", s_.run_axis, divisor(Slots::kRuns), number(Slots::kRun));
      line("if (step{} >= {}) return;", s_.run_axis, number(slot_of_axis(s_.run_axis)));
    }
    line("if (rest > 0) return;");
    line("const Index spacing = {};", number(slot_of_axis(s_.turn_axis)));
    line("const Index end = {};", number(Slots::kTurnAxisSteps));
    line("bool is_inside[kTurns];");
    line("GRAVEN_FOR(t, kTurns) is_inside[t] = step{} + t * spacing < end;", s_.turn_axis);
    for (size_t axis : order) {
      const std::string step = fmt::format("step{}", axis);
      declare(static_cast<Value>(axis));
      assign(static_cast<Value>(axis),
             scaled(axis, axis == s_.turn_axis ? fmt::format("min({} + t * spacing, end - 1)", step) : step));
    }
  }

  // From the variable `rest`, which is the position over them.
  void place_axes(AxisSet axes, std::string_view rest) {
    const std::vector<size_t> order = in_order_of_threads(axes);
    for (size_t axis : order) {
      const std::string step = axis == order.back()
                                   ? std::string(rest)
                                   : fmt::format("take({}, {})", rest, divisor(slot_of_axis(axis)));
      declare(static_cast<Value>(axis));
      assign(static_cast<Value>(axis), scaled(axis, step));
    }
  }

  void place_lines() {
    line("const LineGroup<kMostThreads> group{{int({}), int({})}};", bits(Slots::kGroupSize),
         bits(Slots::kGroupSpacing));
    line("const Index lines = {};", number(Slots::kLines));
    line("const bool is_real = group.line<Index>() < lines, leads = is_real && group.rank() == 0;");
    line("const Index line = min(group.line<Index>(), lines - 1);");
    line("Index rest = line;");
    place_axes(~nest_.reduced, "rest");
    line("const Index length = {};", number(Slots::kLineLength));
    if (!s_.streams) {
      line("const Index first = 0, end = length;");
      return place_turns();
    }
    line("const int pass = {}, parts = gridDim.y;", bits(Slots::kPass));
    line("const Index part_length = {};", number(Slots::kPartLength));
    line("const Index begin = Index(blockIdx.y) * part_length, end = min(begin + part_length, length);");
  }

  void place_turns() {
    line("Index along[kTurns];");
    line("bool is_inside[kTurns];");
    line("GRAVEN_FOR(t, kTurns) along[t] = first + group.rank() + t * group.size;");
    line("GRAVEN_FOR(t, kTurns) is_inside[t] = is_real && along[t] < end;");
    line("GRAVEN_FOR(t, kTurns) along[t] = min(along[t], end - 1);");
    place_axes(nest_.reduced, "along[t]");
  }

  // Passes.

  // A pass that goes backwards starts with what the one before has left in the cache.
  template <class Body>
  void print_pass(bool goes_backwards, Body print_body) {
    if (!s_.streams) return print_body();
    const std::vector<bool> outside = is_printed_;
    line("for (Index round = kTurns * group.size, {}) {{",
         goes_backwards ? "first = begin + (end - begin - 1) / round * round; first >= begin; first -= round"
                        : "first = begin; first < end; first += round");
    place_turns();
    print_body();
    line("}}");
    is_printed_ = outside;
  }

  bool is_of_line(const Store& store) const { return nest_.reduced != 0 && !has_turns(store.offset); }

  // Such a store is made in the first pass, which has its value at hand.
  bool is_early(const Store& store) const {
    const std::vector<bool> is_late =
        reached_from([](const Instruction& instruction) { return instruction.op == Op::Reduce; });
    return nest_.reduced != 0 && !is_of_line(store) && !is_late[store.value];
  }

  // The statement finds the value in the array `lanes`, even if it is the same in all.
  void print_with_lanes(std::string_view head, Value value, const std::string& statement) {
    line("{} {{\n{} lanes[kLanes];", head, type_name(nest_[value].dtype));
    line("GRAVEN_FOR(l, kLanes) lanes[l] = {};\n{}\n}}", name(value), statement);
  }

  void print_store(const Store& store) {
    print_with_dependencies(store.offset);
    print_with_dependencies(store.value);
    const std::string type = type_name(nest_[store.value].dtype);
    const std::string target =
        fmt::format("{} + {}", address({Address::Of::Output, store.output}, type), name(store.offset));
    const char* const head = is_of_line(store) ? "if (leads && blockIdx.y == 0)" : kEachTurnInside;
    if (is_whole_vector(store.offset, kNoValue)) {
      print_with_lanes(head, store.value, fmt::format("store_vector({}, lanes);", target));
    } else {
      line("{} {}*({}) = {};", head, loops_over(false, has_lanes(store.offset)), target, name(store.value));
    }
  }

  // Lanes are lines of their own, unless the vector axis is reduced.
  int line_width() const { return contains(nest_.reduced, s_.vector_axis) ? 1 : s_.lanes; }

  // Where a part leaves one kind of its results.
  std::string partial(int kind, std::string_view part) {
    return fmt::format("{}[(({} * parts + {}) * lines + line) * {} + l]",
                       address({Address::Of::Workspace}, "double"), kind, part, line_width());
  }

  // The squares and the count are the two kinds after the sum.
  void print_merging_spread(int kind) {
    line("float sums[{0}], squares[{0}];", line_width());
    line("GRAVEN_FOR(l, {}) sums[l] = {}, squares[l] = {};", line_width(), partial(kind, "part"),
         partial(kind + 1, "part"));
    line("spread.merge({}, sums, squares);", partial(kind + 2, "part"));
  }

  void print_reduction(Value value) {
    const Instruction& reduction = nest_[value];
    const bool has_spread = variance_ && value == variance_->sum;
    const int pass = passes_++;
    const int kind = partials_;
    partials_ += has_spread ? 3 : 1;
    const std::string mode = mode_name(reduction.mode);
    const std::string type = type_name(reduction.dtype);
    const std::string total = fmt::format("total{}[l % {}]", pass, line_width());
    const std::string each_total = fmt::format("GRAVEN_FOR(l, {})", line_width());

    line("{} total{}[{}];", type, pass, line_width());
    line("{} {} = identity<{}, {}>();", each_total, total, mode, type);
    if (has_spread) line("Spread<{}> spread;", line_width());
    if (s_.streams) line("if (pass <= {}) {{", pass);
    print_pass(pass % 2 == 1, [&] {
      print_with_dependencies(reduction.operands[0]);
      print_with_lanes(kEachTurnInside, reduction.operands[0],
                       fmt::format("accumulate<{}>(total{}, lanes);{}", mode, pass,
                                   has_spread ? " spread.add(lanes);" : ""));
      for (const Store& store : nest_.stores) {
        if (pass == 0 && is_early(store)) print_store(store);
      }
    });
    if (s_.streams) {
      line("}} else for (int part = group.rank(); part < parts; part += group.size) {{");
      line("{0} {1} = compute<{2}>({1}, {3}({4}));", each_total, total, mode, type, partial(kind, "part"));
      if (has_spread) print_merging_spread(kind);
      line("}}");
    }
    line("group.combine<{}>(total{});", mode, pass);
    if (has_spread) line("spread.combine(group, total{});", pass);
    if (s_.streams) {
      Texts results{total};
      if (has_spread) results.insert(results.end(), {"spread.squares[l]", "spread.count"});
      line("if (parts > 1 && pass == {}) {{", pass);
      for (int i = 0; i < std::ssize(results); ++i)
        line("if (leads) {} {} = {};", each_total, partial(kind + i, "blockIdx.y"), results[i]);
      line("return;\n}}");
    }
    declare(value);
    assign(value, total);
  }

  void print_last_pass() {
    std::vector<Store> of_points;
    for (const Store& store : nest_.stores) {
      if (is_of_line(store)) {
        print_store(store);
      } else if (!is_early(store)) {
        of_points.push_back(store);
      }
    }

    if (of_points.empty()) return;
    print_pass(passes_ % 2 == 1, [&] {
      for (const Store& store : of_points) print_store(store);
    });
  }

  const Nest& nest_;
  const ThreadLayout& s_;
  Slots slots_;
  AxisSet turn_axes_;
  std::optional<Variance> variance_;
  std::vector<bool> is_printed_;  // By value, in the scope at hand.
  int passes_ = 0;
  int partials_ = 0;  // The kinds of result that parts leave in the workspace.
  std::string body_;
  LoopSource source_;
};

}  // namespace

LoopSource print_loop(const LoopForm& form) {
  return Printer(form.nest, form.layout).print();
}

}  // namespace graven::dnn::cuda
