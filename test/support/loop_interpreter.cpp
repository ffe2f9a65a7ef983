#include "dnn/cpu/host_device.h"
#include "dnn/cpu/table.h"
#include "dnn/loops/lowering.h"
#include "dnn/math/elemwise.h"
#include "dnn/reference/algorithms.h"
#include "test/support/loops.h"

namespace graven::test {
namespace {

using namespace dnn::loops;

// Integers are exact up to 2^53.
class Interpreter {
 public:
  Interpreter(const Nest& nest, const dnn::Problem& whole, const dnn::Call& call)
      : nest_(nest), whole_(whole), call_(call), values_(nest.program.size()) {}

  void run() {
    std::vector<std::vector<int>> times_stored;
    for (const TensorDesc& output : whole_.outputs) times_stored.emplace_back(output.count());
    for (int64_t line = 0; line < nest_.line_count(); ++line) {
      move_to(~nest_.reduced, line);
      for (size_t value = 0; value < values_.size(); ++value) {
        if (nest_.program[value].op == Op::Reduce) reduce(value);
      }
      for (int64_t point = 0; point < nest_.line_length(); ++point) {
        evaluate_at(point, values_.size());
        for (const Store& store : nest_.stores) {
          if (point > 0 && (nest_[store.offset].axes & nest_.reduced) == 0) continue;
          ++times_stored[store.output].at(integer(store.offset));
          require(nest_[store.value].dtype == whole_.outputs[store.output].dtype,
                  "a store has the wrong type");
          store_element(call_.outputs[store.output], nest_[store.value].dtype, integer(store.offset),
                        values_[store.value]);
        }
      }
    }
    for (const std::vector<int>& times : times_stored)
      CHECK(std::ranges::count(times, 1) == std::ssize(times));
  }

 private:
  int64_t integer(Value value) const { return static_cast<int64_t>(values_[value]); }

  void move_to(AxisSet axes, int64_t position) {
    for (size_t axis = 0; axis < nest_.extents.size(); ++axis) {
      if (!contains(axes, axis)) continue;
      values_[axis] = static_cast<double>(position % nest_.extents[axis]);
      position /= nest_.extents[axis];
    }
  }

  void evaluate_at(int64_t point, size_t end) {
    move_to(nest_.reduced, point);
    for (size_t value = nest_.extents.size(); value < end; ++value) {
      const Instruction& instruction = nest_.program[value];
      if (instruction.op == Op::Reduce) continue;
      const bool is_off = instruction.guard != kNoValue && values_[instruction.guard] == 0;
      values_[value] = is_off                   ? 0
                       : instruction.is_index() ? static_cast<double>(index(instruction))
                                                : element(instruction);
    }
  }

  void reduce(size_t value) {
    const Instruction& reduction = nest_.program[value];
    for (int64_t point = 0; point < nest_.line_length(); ++point) {
      evaluate_at(point, value);
      const double term = values_[reduction.operands[0]];
      values_[value] = point == 0 ? term : dnn::math::on_floats(reduction.mode, values_[value], term, 0.0);
    }
  }

  size_t piece(const Instruction& instruction) const {
    return instruction.piece != kNoValue ? integer(instruction.piece) : 0;
  }

  int64_t index(const Instruction& instruction) const {
    const Shape& numbers = instruction.numbers;
    const int64_t first = instruction.operands.empty() ? 0 : integer(instruction.operands[0]);
    switch (instruction.op) {
      case Op::Quotient: return first / numbers[0];
      case Op::Remainder: return first % numbers[0];
      case Op::Piece: return std::ranges::upper_bound(numbers, first) - numbers.begin();
      case Op::Guard: return integer(instruction.piece) == numbers[0] ? 1 : 0;
      case Op::Index:
        require(first >= -numbers[0] && first < numbers[0], "index {} is out of range", first);
        return first < 0 ? first + numbers[0] : first;
      default: {
        const int64_t* stride = &numbers.at(piece(instruction) * (instruction.operands.size() + 1));
        int64_t sum = *stride;
        for (Value operand : instruction.operands) sum += *++stride * integer(operand);
        return sum;
      }
    }
  }

  template <class T>
  static double as_stored(T value, DType dtype) {
    int64_t stored = 0;
    store_element(&stored, dtype, 0, value);
    return load_element<double>(&stored, dtype, 0);
  }

  double element(const Instruction& instruction) const {
    if (instruction.op == Op::Literal) return instruction.literal;
    const std::vector<Value>& operands = instruction.operands;
    if (instruction.op == Op::Choose) return values_[operands.at(piece(instruction))];
    if (instruction.op == Op::Load) {
      const size_t input = instruction.numbers.at(piece(instruction));
      const int64_t offset = integer(operands[0]);
      require(offset >= 0 && offset < whole_.inputs[input].count(), "a load is out of range");
      return load_element<double>(call_.inputs[input], instruction.dtype, offset);
    }
    const Value a = operands[0];
    const Value b = operands[operands.size() / 2];
    const Value c = operands.back();
    const DType dtype = nest_[c].dtype;
    if (instruction.op == Op::Cast)
      return is_float(dtype) ? as_stored(values_[a], instruction.dtype)
                             : as_stored(integer(a), instruction.dtype);
    if (is_float(dtype)) return dnn::math::on_floats(instruction.mode, values_[a], values_[b], values_[c]);
    return as_stored(
        dnn::math::on_integers(instruction.mode, dtype == DType::Bool, integer(a), integer(b), integer(c)),
        instruction.dtype);
  }

  const Nest& nest_;
  const dnn::Problem& whole_;
  const dnn::Call& call_;
  std::vector<double> values_;
};

dnn::KernelPtr create_alone(const dnn::Problem& problem) {
  return problem.device->kernels().fusion_rules[0].create(alone(problem));
}

}  // namespace

dnn::KernelPtr interpret_loop(const dnn::Fusion& fusion) {
  const std::optional<Nest> nest = lower(fusion);
  if (!nest) return nullptr;
  return dnn::make_kernel([nest = *nest, whole = fusion.as_problem()](const dnn::Call& call) {
    Interpreter(nest, whole, call).run();
  });
}

dnn::DevicePtr device_with_loops(dnn::KernelPtr (*create)(const dnn::Fusion&)) {
  dnn::KernelTable kernels{.algorithms = dnn::reference::algorithms(), .fusion_rules = region_rules(create)};
  for (const dnn::FusionRule& rule : kernels.fusion_rules)
    kernels.algorithms.push_back({rule.op, "loop", create_alone});
  return std::make_shared<dnn::cpu::HostDevice>("reference", kernels, dnn::cpu::find_profile(1));
}

}  // namespace graven::test
