#include "dnn/cuda/loops/generator/arguments.h"

#include <algorithm>
#include <bit>

namespace graven::dnn::cuda {
namespace {

using namespace loops;

bool divides(const Instruction& instruction) {
  return instruction.op == Op::Axis || instruction.op == Op::Quotient || instruction.op == Op::Remainder;
}

// Those of the others count inputs or pieces.
bool has_variable_numbers(const Instruction& instruction) {
  return instruction.is_index() && instruction.op != Op::Guard;
}

void blank_strides(Instruction& affine) {
  Shape& numbers = affine.numbers;
  const size_t width = affine.operands.size() + 1;
  for (size_t column = 0; column < width; ++column) {
    int64_t blank =
        numbers[column] == 0 || (numbers[column] == 1 && column > 0) ? numbers[column] : LoopForm::kAnyStride;
    for (size_t at = column; at < numbers.size(); at += width) {
      if (numbers[at] != numbers[column]) blank = LoopForm::kAnyStride;
    }
    for (size_t at = column; at < numbers.size(); at += width) numbers[at] = blank;
  }
}

int64_t magic_of(int64_t divisor) {
  const int64_t shift = std::bit_width(static_cast<uint64_t>(divisor - 1));
  return shift << 32 | ((((int64_t{1} << shift) - divisor) << 32) / divisor + 1);
}

int64_t bits_of(const Instruction& literal) {
  return literal.dtype == DType::Float64 ? std::bit_cast<int64_t>(literal.literal)
                                         : std::bit_cast<int32_t>(static_cast<float>(literal.literal));
}

}  // namespace

LoopForm form_of(const ScheduledNest& loop) {
  LoopForm form{loop.nest, static_cast<const ThreadLayout&>(loop.schedule)};
  std::ranges::fill(form.nest.extents, 0);
  for (Instruction& instruction : form.nest.program) {
    instruction.literal = 0;
    if (instruction.op == Op::Affine) {
      blank_strides(instruction);
    } else if (has_variable_numbers(instruction)) {
      std::ranges::fill(instruction.numbers, 0);
    }
  }
  return form;
}

Slots::Slots(const Nest& nest) {
  for (const Instruction& instruction : nest.program) {
    size_t count = instruction.op == Op::Literal ? 1 : 0;
    if (has_variable_numbers(instruction)) count = divides(instruction) ? 2 : instruction.numbers.size();
    first_.push_back(first_.back() + count);
  }
}

Shape numbers_of(const ScheduledNest& loop) {
  const Nest& nest = loop.nest;
  const Schedule& s = loop.schedule;
  const Slots slots(nest);
  Shape numbers(slots.count());
  const auto set_divisor = [&](size_t slot, int64_t divisor) {
    numbers[slot] = divisor;
    if (s.has_short_indices) numbers[slot + 1] = magic_of(divisor);
  };
  if (nest.reduced != 0) {
    numbers[Slots::kLines] = s.steps_over(nest, ~nest.reduced);
    numbers[Slots::kLineLength] = s.steps_over(nest, nest.reduced);
    numbers[Slots::kPartLength] = s.part_length;
    numbers[Slots::kGroupSize] = s.group_size;
    numbers[Slots::kGroupSpacing] = s.group_spacing;
  } else {
    set_divisor(Slots::kRun, s.run);
    set_divisor(Slots::kRuns, ceil_div(s.shares_of(nest, s.run_axis), s.run));
    numbers[Slots::kTurnAxisSteps] = s.steps_along(nest, s.turn_axis);
  }
  for (Value value = 0; value < std::ssize(nest.program); ++value) {
    const Instruction& instruction = nest[value];
    if (divides(instruction)) {
      set_divisor(slots.of(value),
                  instruction.op == Op::Axis ? s.shares_of(nest, value) : instruction.numbers[0]);
    } else if (has_variable_numbers(instruction)) {
      std::ranges::copy(instruction.numbers, &numbers[slots.of(value)]);
    } else if (instruction.op == Op::Literal) {
      numbers[slots.of(value)] = bits_of(instruction);
    }
  }
  return numbers;
}

}  // namespace graven::dnn::cuda
