#include <algorithm>

#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/loops/fused_loop.h"
#include "dnn/loops/lowering.h"
#include "dnn/loops/moves.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

std::unique_ptr<FusedLoop> loop_for(const Fusion& fusion) {
  std::optional<loops::Nest> nest = loops::lower(fusion, {.reduces_integers = true});
  return nest ? std::make_unique<FusedLoop>(std::move(*nest), threads_of(fusion[0])) : nullptr;
}

// Norms and interpolation have kernels that keep more in registers. Saving a transposition outweighs that for
// a norm. Under a broadcast, a gather would make tiles stride through the larger tensor.
bool has_faster_part(const Fusion& fusion) {
  const bool transposes = std::ranges::any_of(fusion.parts, &Problem::is<op::Transpose>);
  return std::ranges::any_of(fusion.parts, [&](const Problem& part) {
    if (part.is<op::Gather>()) return part.outputs[0].count() < fusion.parts.back().outputs[0].count();
    if (part.is<op::Resize>()) {
      const std::optional<Indexer> move = loops::strided_move(part);
      return !move || move->strides[move->rank - 1] == 0;
    }
    return part.is<op::Softmax, op::LayerNorm>() && part.outputs[0].dtype == DType::Float32 && !transposes;
  });
}

// Pieces and gathered indices break a nest into tiles, which must not get too small.
bool has_full_tiles(const TileProgram& program, const CpuProfile::Loops& profile) {
  const Tiling& tiling = program.tiling();
  const int64_t tiles = tiling.groups() * tiling.tiles_per_group();
  if (tiles <= profile.few_tiles) return true;
  const auto is_piece = [](const loops::Instruction& each) { return each.op == loops::Op::Piece; };
  return program.nest().count() / tiles >= profile.least_tile_points &&
         (tiling.mean_run() >= profile.least_piece || std::ranges::none_of(program.nest().program, is_piece));
}

KernelPtr for_region(const Fusion& fusion) {
  std::unique_ptr<FusedLoop> loop = has_faster_part(fusion) ? nullptr : loop_for(fusion);
  return loop && has_full_tiles(loop->program(), profile_of(fusion[0]).loops) ? std::move(loop) : nullptr;
}

KernelPtr for_node(const Problem& problem) {
  return loop_for(loops::alone(problem));
}

}  // namespace

Algorithms loop_algorithms() {
  return for_operators({"Elemwise", "FusedElemwise", "Cast", "Iota", "Transpose", "Slice", "Broadcast",
                        "Reduce", "Softmax", "LayerNorm", "BatchNorm"},
                       {{.name = "loop", .create = for_node, .takes_rare_dtypes = true}});
}

FusionRules loop_rules() {
  return loops::region_rules(for_region);
}

}  // namespace graven::dnn::cpu
