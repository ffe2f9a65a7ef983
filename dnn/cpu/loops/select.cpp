#include <algorithm>
#include <bit>

#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/loops/fused_loop.h"
#include "dnn/loops/lowering.h"
#include "dnn/loops/moves.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

constexpr loops::Abilities kAbilities{
    .reduces_integers = true, .quantizes = true, .has_narrow_signs = true, .gathers_elements = false};

std::unique_ptr<FusedLoop> loop_for(const Fusion& fusion) {
  std::optional<loops::Nest> nest = loops::lower(fusion, kAbilities);
  return nest ? std::make_unique<FusedLoop>(std::move(*nest), threads_of(fusion[0])) : nullptr;
}

// Its own kernel keeps more in registers. Only saving the transposes on both sides of it outweighs that.
bool is_norm_better_alone(const Problem& norm, const Fusion& fusion) {
  return norm.outputs[0].dtype == DType::Float32 &&
         std::ranges::count_if(fusion.parts, &Problem::is<op::Transpose>) < 2;
}

// A loop only matches its kernel at repeating long pixels.
bool is_resize_better_alone(const Problem& resize, const CpuProfile::Loops& profile) {
  const std::optional<Indexer> move = loops::strided_move(resize);
  return !move || move->strides[move->rank - 1] == 0 || move->extents[move->rank - 1] < profile.least_run;
}

// Under a broadcast, it would make tiles stride through the larger tensor.
bool is_gather_better_alone(const Problem& gather, const Fusion& fusion) {
  return gather.outputs[0].count() < fusion.parts.back().outputs[0].count();
}

bool has_faster_part(const Fusion& fusion) {
  return std::ranges::any_of(fusion.parts, [&](const Problem& part) {
    if (part.is<op::Gather>()) return is_gather_better_alone(part, fusion);
    if (part.is<op::Resize>()) return is_resize_better_alone(part, profile_of(part).loops);
    return part.is<op::Softmax, op::LayerNorm>() && is_norm_better_alone(part, fusion);
  });
}

// Pieces and gathered indices break a nest into tiles, which must not get too small or too narrow.
bool has_full_tiles(const TileProgram& program, const CpuProfile::Loops& profile) {
  const Tiling& tiling = program.tiling();
  const int64_t tiles = tiling.groups() * tiling.tiles_per_group();
  if (tiles == 1) return true;
  const bool gathers = !program.gathered_indices().empty();
  const Tiling::Axis& innermost = tiling.innermost();
  const bool has_short_runs =
      innermost.tiles() > 1 && innermost.extent / innermost.tiles() < profile.least_run;
  // A gather among so few channels has no better way than a channel at a time.
  if (has_short_runs && !(gathers && innermost.extent < profile.least_run)) return false;
  const int64_t least_points = gathers ? profile.least_gathered_points : profile.least_tile_points;
  return tiles <= profile.few_tiles || program.nest().count() / tiles >= least_points;
}

// A line that does not fit a tile is computed again in each pass that needs it.
bool repeats_much_work(const TileProgram& program, const CpuProfile::Loops& profile) {
  using loops::Op;
  if (program.tiling().tiles_per_group() == 1) return false;
  const loops::Nest& nest = program.nest();
  const auto bit_of = [](size_t pass) { return uint64_t{1} << pass % 64; };
  std::vector<uint64_t> passes(nest.program.size());  // A bit for each that needs the value.
  for (const loops::Store& store : nest.stores)
    passes[store.value] = bit_of(program.passes().size() + (program.stores_early() ? 0 : 1));
  int64_t work = 0;
  for (auto value = static_cast<loops::Value>(passes.size()); value-- > 0;) {
    const loops::Instruction& instruction = nest.program[value];
    if (instruction.op == Op::Reduce) passes[value] = bit_of(program.passes_before(value));
    for (loops::Value operand : instruction.operands) passes[operand] |= passes[value];
    if (instruction.op != Op::Compute || instruction.axes != nest.long_axes()) continue;
    const bool is_function =
        signature(instruction.mode).domain == Domain::Float || instruction.mode == ElemwiseMode::Power;
    work += (std::popcount(passes[value]) - 1) * (is_function ? profile.function_work : 1);
  }
  return work > profile.most_repeated_work;
}

KernelPtr for_region(const Fusion& fusion) {
  std::unique_ptr<FusedLoop> loop = has_faster_part(fusion) ? nullptr : loop_for(fusion);
  const CpuProfile::Loops& profile = profile_of(fusion[0]).loops;
  const bool pays =
      loop && has_full_tiles(loop->program(), profile) && !repeats_much_work(loop->program(), profile);
  return pays ? std::move(loop) : nullptr;
}

KernelPtr for_node(const Problem& problem) {
  return loop_for(loops::alone(problem));
}

}  // namespace

Algorithms loop_algorithms() {
  return for_operators({"Elemwise", "FusedElemwise", "Cast", "Quantize", "Dequantize", "Iota", "Transpose",
                        "Slice", "Broadcast", "Reduce", "Softmax", "LayerNorm", "BatchNorm"},
                       {{.name = "loop", .create = for_node, .takes_rare_dtypes = true}});
}

FusionRules loop_rules() {
  return loops::region_rules(for_region, kAbilities);
}

}  // namespace graven::dnn::cpu
