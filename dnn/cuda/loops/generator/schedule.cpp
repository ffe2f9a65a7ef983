#include "dnn/cuda/loops/generator/schedule.h"

#include <algorithm>
#include <bit>

#include "dnn/loops/lowering.h"

namespace graven::dnn::cuda {
namespace {

using namespace loops;

constexpr int kWidestAccess = 16, kSectorBytes = 32, kCacheLineBytes = 128;
constexpr int kMostLanes = 8, kMostTurns = 4, kStreamingTurns = 8, kWarp = 32;
constexpr int kSmallBlock = 64, kLargeBlock = 256;

struct Access {
  Value offset, guard;
  int64_t element_bytes;
  bool is_large;  // It differs at every point, unlike that to a bias.
};

std::vector<Access> accesses_of(const Nest& nest) {
  std::vector<Access> accesses;
  const auto add = [&](Value offset, Value guard, DType dtype) {
    accesses.push_back({offset, guard, size_of(dtype), (nest.long_axes() & ~nest[offset].axes) == 0});
  };
  for (const Instruction& load : nest.program) {
    if (load.op == Op::Load) add(load.operands[0], load.guard, load.dtype);
  }
  for (const Store& store : nest.stores) add(store.offset, kNoValue, nest[store.value].dtype);
  return accesses;
}

int64_t power_above(int64_t number) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(number));
}

bool are_multiples(std::span<const int64_t> numbers, int lanes) {
  return std::ranges::all_of(numbers, [&](int64_t number) { return number % lanes == 0; });
}

Variation variation_of_row(const Instruction& sum, std::span<const int64_t> row,
                           const std::vector<Variation>& known, int lanes) {
  int consecutive_terms = 0;
  bool is_aligned = row[0] % lanes == 0;
  for (size_t term = 0; term < sum.operands.size(); ++term) {
    const int64_t stride = row[term + 1];
    const Variation variation = stride == 0 ? Variation::None : known[sum.operands[term]];
    if (variation == Variation::None) {
      is_aligned &= stride % lanes == 0;
    } else if (variation == Variation::Any || stride != 1 || ++consecutive_terms > 1) {
      return Variation::Any;
    }
  }
  return consecutive_terms == 0 ? Variation::None : is_aligned ? Variation::Consecutive : Variation::Any;
}

Variation variation_of(const Instruction& instruction, const std::vector<Variation>& known, int lanes) {
  using enum Variation;
  const auto varies = [&](Value value) { return value != kNoValue && known[value] != None; };
  if (varies(instruction.piece) || varies(instruction.guard)) return Any;
  if (std::ranges::none_of(instruction.operands, varies)) return None;
  if (instruction.op == Op::Affine) {
    const std::span<const int64_t> numbers = instruction.numbers;
    const size_t width = instruction.operands.size() + 1;
    const Variation first = variation_of_row(instruction, numbers, known, lanes);
    for (size_t row = width; row < numbers.size(); row += width) {
      if (variation_of_row(instruction, numbers.subspan(row), known, lanes) != first) return Any;
    }
    return first;
  }
  // A vector that no bound cuts stays whole.
  if (known[instruction.operands[0]] != Consecutive || !are_multiples(instruction.numbers, lanes)) return Any;
  if (instruction.op == Op::Quotient || instruction.op == Op::Piece) return None;
  return instruction.op == Op::Remainder ? Consecutive : Any;
}

std::vector<Variation> variations_of(const Nest& nest, size_t axis, int lanes) {
  std::vector<Variation> known;
  for (const Instruction& instruction : nest.program) {
    if (lanes == 1 || !contains(instruction.axes, axis)) {
      known.push_back(Variation::None);
    } else {
      known.push_back(instruction.op == Op::Axis ? Variation::Consecutive
                                                 : variation_of(instruction, known, lanes));
    }
  }
  return known;
}

// Whether an int can hold every index, with room for those of spare threads.
bool has_short_indices(const Fusion& fusion, const Nest& nest) {
  constexpr int64_t kMostElements = int64_t{1} << 30;
  const auto is_short = [](const TensorDesc& desc) { return desc.count() <= kMostElements; };
  return nest.count() <= kMostElements && std::ranges::all_of(fusion.parts, [&](const Problem& part) {
           return std::ranges::all_of(part.inputs, is_short) && is_short(part.outputs[0]);
         });
}

class Scheduler {
 public:
  Scheduler(const Nest& nest, int multiprocessors)
      : nest_(nest), accesses_(accesses_of(nest)), multiprocessors_(multiprocessors) {
    for (const Access& access : accesses_) {
      if (access.is_large) element_bytes_ = std::max(element_bytes_, access.element_bytes);
    }
    if (element_bytes_ == 0) element_bytes_ = sizeof(float);
  }

  Schedule run() {
    choose_axes();
    choose_lanes();
    nest_.reduced == 0 ? deal_points() : deal_lines();
    return std::move(s_);
  }

 private:
  bool is_contiguous(const Access& access, size_t axis) const {
    return nest_.stride_of(access.offset, axis) == 1;
  }

  // Of equals, the innermost.
  template <class Weight>
  std::optional<size_t> most_contiguous_axis(Weight weight_of) const {
    std::optional<size_t> best;
    int64_t most = 1;
    for (size_t axis = 0; axis < nest_.extents.size(); ++axis) {
      int64_t total = 0;
      for (const Access& access : accesses_) total += is_contiguous(access, axis) ? weight_of(access) : 0;
      if (total >= most) best = axis;
      most = std::max(most, total);
    }
    return best;
  }

  // A reduction goes by what it reads, and any other nest by its last result.
  void choose_axes() {
    constexpr int64_t kWeightOfLarge = 64;
    s_.vector_axis = nest_.extents.size() - 1;
    if (nest_.reduced != 0) {
      s_.vector_axis = most_contiguous_axis([](const Access& access) {
                         return access.is_large ? kWeightOfLarge * access.element_bytes : 1;
                       }).value_or(s_.vector_axis);
    }
    s_.cross_axis = most_contiguous_axis([&](const Access& access) {
      const bool is_crossed = std::abs(nest_.stride_of(access.offset, s_.vector_axis)) > 1;
      return access.is_large && is_crossed ? access.element_bytes : 0;
    });
  }

  // The widest vectors among those with which most accesses are whole.
  void choose_lanes() {
    s_.variations = variations_of(nest_, s_.vector_axis, 1);
    int64_t fewest_broken = INT64_MAX;
    for (int lanes = std::min<int>(kMostLanes, kWidestAccess / static_cast<int>(element_bytes_));
         lanes > 1 && fewest_broken > 0; lanes /= 2) {
      if (nest_.extents[s_.vector_axis] % lanes != 0) continue;
      std::vector<Variation> variations = variations_of(nest_, s_.vector_axis, lanes);
      const int64_t broken = std::ranges::count_if(accesses_, [&](const Access& access) {
        return variations[access.offset] == Variation::Any ||
               (access.guard != kNoValue && variations[access.guard] != Variation::None);
      });
      if (broken >= fewest_broken) continue;
      fewest_broken = broken;
      s_.lanes = lanes;
      s_.variations = std::move(variations);
    }
  }

  int64_t vector_bytes() const { return s_.lanes * element_bytes_; }

  // Small blocks spread little work over more of the chip.
  void make_blocks(int64_t threads, int least_block) {
    const bool is_little = threads < int64_t{kLargeBlock} * multiprocessors_;
    s_.threads = std::max(least_block, is_little ? kSmallBlock : kLargeBlock);
    s_.blocks = ceil_div(threads, s_.threads);
  }

  // A run fills a sector of the result. It goes on to the next axis outwards if the vector axis is too short.
  void choose_run() {
    s_.run = std::min<int64_t>(kSectorBytes / vector_bytes(), kWarp / kMostTurns);
    s_.run_axis = s_.vector_axis;
    const int64_t vectors = s_.steps_along(nest_, s_.vector_axis);
    if (vectors > s_.run) return;
    if (s_.run >= 2 * vectors && s_.cross_axis < s_.vector_axis - 1) {
      s_.run /= vectors;
      --s_.run_axis;
    } else {
      s_.cross_axis.reset();
    }
  }

  void deal_points() {
    // The turns of a thread share the work of choosing among pieces.
    constexpr size_t kFewPieces = 4;
    const bool has_many_pieces = std::ranges::any_of(nest_.program, [](const Instruction& instruction) {
      return instruction.op == Op::Piece && instruction.numbers.size() >= kFewPieces;
    });
    s_.turns = vector_bytes() < kWidestAccess || has_many_pieces ? kMostTurns : 2;
    // Where most turns would be spare, a longer axis takes them.
    const auto is_short = [&](size_t axis) { return nest_.extents[axis] < s_.turns; };
    while (s_.turn_axis + 1 < s_.vector_axis && is_short(s_.turn_axis)) ++s_.turn_axis;

    if (s_.cross_axis) choose_run();
    int64_t threads = 1;
    for (size_t axis = 0; axis < nest_.extents.size(); ++axis) {
      const int64_t steps = s_.shares_of(nest_, axis);
      threads *= axis == s_.run_axis && s_.cross_axis ? round_up(steps, s_.run) : steps;
    }
    make_blocks(threads, 1);
  }

  // Where memory goes on to another line within a cache line, so do the threads. Fewer lines are interleaved
  // if they fit in registers and would otherwise crowd onto a part of the chip.
  int64_t interleaved_lines(int64_t lines, int64_t length) const {
    const int64_t run = contains(nest_.reduced, s_.vector_axis) ? s_.steps_along(nest_, s_.vector_axis) : 1;
    if (run == length) return 1;
    const int64_t run_bytes = run * vector_bytes();
    const int64_t most =
        std::min<int64_t>({power_above(lines), power_above(kCacheLineBytes / run_bytes), kWarp});
    const int64_t least = std::min(most, power_above(kWidestAccess / run_bytes));
    if (length * least > int64_t{kMostTurns} * Schedule::kMostThreads) return most;
    return std::clamp(power_above(lines / multiprocessors_), least, most);
  }

  void deal_lines() {
    const int64_t lines = s_.steps_over(nest_, ~nest_.reduced);
    const int64_t length = s_.steps_over(nest_, nest_.reduced);
    s_.group_spacing = static_cast<int>(interleaved_lines(lines, length));
    s_.group_size = static_cast<int>(std::min<int64_t>(power_above(ceil_div(length, kMostTurns)),
                                                       Schedule::kMostThreads / s_.group_spacing));
    s_.streams = length > int64_t{kMostTurns} * s_.group_size;
    s_.turns = static_cast<int>(ceil_div(length, s_.group_size));
    if (s_.streams) {
      // Fewer threads with more turns keep memory as busy, and have less to combine. Narrow vectors need
      // more.
      s_.group_size = kLargeBlock / s_.group_spacing;
      s_.turns = vector_bytes() < kWidestAccess ? 2 * kStreamingTurns : kStreamingTurns;
    }
    make_blocks(lines * s_.group_size, s_.group_size * s_.group_spacing);
    s_.blocks = ceil_div(lines, s_.threads / s_.group_size);
    s_.part_length = length;
    if (s_.streams) cut_lines(length);
  }

  void cut_lines(int64_t length) {
    constexpr int64_t kFewRounds = 2, kLeastTurns = 2, kBlocksPerMultiprocessor = 2, kMostParts = 256;
    const auto round = [&] { return int64_t{s_.turns} * s_.group_size; };
    const int64_t wanted = std::min(kBlocksPerMultiprocessor * multiprocessors_ / s_.blocks, kMostParts);
    if (length <= kFewRounds * round() || wanted <= 1) return;
    // Shorter rounds spread little work over more of the chip, while a line has a thread to read each part.
    const int64_t useful = std::min<int64_t>(wanted, s_.group_size);
    while (s_.turns > kLeastTurns && 2 * ceil_div(length, round()) <= useful) s_.turns /= 2;
    s_.part_length = round_up(ceil_div(length, wanted), round());
    s_.parts = ceil_div(length, s_.part_length);
    const int64_t reductions = std::ranges::count(nest_.program, Op::Reduce, &Instruction::op);
    // A variance spares a pass, and leaves a count beside its two sums.
    const int variances = variance_of(nest_) ? 1 : 0;
    s_.launches = static_cast<int>(reductions) - variances + 1;
    s_.workspace_bytes = (reductions + variances) * s_.parts * nest_.line_count() * int64_t{sizeof(double)};
  }

  const Nest& nest_;
  std::vector<Access> accesses_;
  int multiprocessors_;
  int64_t element_bytes_ = 0;  // The largest among the large accesses.
  Schedule s_;
};

}  // namespace

std::optional<Variance> variance_of(const Nest& nest) {
  const auto is = [&](Value value, Op op, ElemwiseMode mode) {
    return nest[value].op == op && nest[value].mode == mode && nest[value].dtype == DType::Float32 &&
           nest[value].guard == kNoValue;
  };
  for (Value squares = 0; squares < std::ssize(nest.program); ++squares) {
    if (!is(squares, Op::Reduce, ElemwiseMode::Add)) continue;
    const Value square = nest[squares].operands[0];
    if (!is(square, Op::Compute, ElemwiseMode::Multiply)) continue;
    const Value distance = nest[square].operands[0];
    if (nest[square].operands[1] != distance || !is(distance, Op::Compute, ElemwiseMode::Subtract)) continue;
    const Value mean = nest[distance].operands[1];
    if (!is(mean, Op::Compute, ElemwiseMode::Divide) || nest[nest[mean].operands[1]].op != Op::Literal)
      continue;
    const Value sum = nest[mean].operands[0];
    if (is(sum, Op::Reduce, ElemwiseMode::Add) && nest[sum].operands[0] == nest[distance].operands[0])
      return Variance{sum, mean, squares};
  }
  return std::nullopt;
}

std::optional<ScheduledNest> schedule_fusion(const Fusion& fusion, int multiprocessors) {
  std::optional<Nest> nest = lower(fusion);
  if (!nest) return std::nullopt;
  // Every thread goes through all the pieces of a Concat that are computed, and keeps one.
  constexpr int kMostGuardedLoads = 12;
  const auto is_guarded_load = [](const Instruction& each) {
    return each.op == Op::Load && each.guard != kNoValue;
  };
  if (fusion.parts.size() > 1 && std::ranges::count_if(nest->program, is_guarded_load) > kMostGuardedLoads)
    return std::nullopt;
  Schedule schedule = Scheduler(*nest, multiprocessors).run();
  // The threads of a line cannot follow two layouts at once.
  if (nest->reduced != 0 && schedule.cross_axis && fusion.parts.size() > 1) return std::nullopt;
  schedule.has_short_indices = has_short_indices(fusion, *nest);
  for (const Problem& part : fusion.parts) {
    for (size_t input = 0; input < part.inputs.size(); ++input)
      schedule.is_constant.push_back(part.is_constant(input));
  }
  return ScheduledNest{std::move(*nest), std::move(schedule)};
}

}  // namespace graven::dnn::cuda
