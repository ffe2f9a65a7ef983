#pragma once

#include "dnn/cuda/loops/generator/schedule.h"

// A scheduled nest falls into a form, which decides the kernel, and numbers, which are its arguments.
namespace graven::dnn::cuda {

struct LoopForm {
  // Its extents, bounds, divisors and literals are 0. A column of an Affine is 0 or 1 if that holds for all
  // pieces, and else kAnyStride.
  loops::Nest nest;
  ThreadLayout layout;

  static constexpr int64_t kAnyStride = 2;

  auto operator<=>(const LoopForm&) const = default;
};

LoopForm form_of(const ScheduledNest& loop);

// Where each number lies. A divisor takes two slots: itself, and the `magic` of prelude.cuh.
class Slots {
 public:
  static constexpr size_t kPass = 0;  // Of the launch.
  // With reduced axes.
  static constexpr size_t kLines = 1, kLineLength = 2, kPartLength = 3, kGroupSize = 4, kGroupSpacing = 5;
  // Without. The first two are divisors.
  static constexpr size_t kRun = 1, kRuns = 3, kTurnAxisSteps = 5;

  explicit Slots(const loops::Nest& nest);

  // For an Axis, the divisor that takes its share from a thread's number. For any other instruction, the
  // first of its numbers, or its literal.
  size_t of(loops::Value value) const { return first_[value]; }
  size_t count() const { return first_.back(); }

 private:
  std::vector<size_t> first_{kGroupSpacing + 1};
};

Shape numbers_of(const ScheduledNest& loop);

}  // namespace graven::dnn::cuda
