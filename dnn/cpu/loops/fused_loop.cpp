#include "dnn/cpu/loops/fused_loop.h"

#include <algorithm>
#include <numeric>

#include "dnn/loops/lowering.h"

namespace graven::dnn::cpu {
namespace {

int64_t count_parts(int64_t groups, int64_t tiles, int64_t threads) {
  constexpr int64_t kLeastTiles = 4, kEnoughGroupsPerThread = 4;
  if (groups >= kEnoughGroupsPerThread * threads) return 1;
  return std::clamp<int64_t>(tiles / kLeastTiles, 1, threads / std::gcd(threads, groups));
}

}  // namespace

FusedLoop::FusedLoop(loops::Nest nest, int threads)
    : program_(std::move(nest)),
      groups_(program_.tiling().groups()),
      tiles_(program_.tiling().tiles_per_group()),
      parts_(count_parts(groups_, tiles_, threads)),
      cursors_(workspace_.add<std::byte>(TileCursor::workspace_bytes(program_), threads)) {
  int64_t reductions = 0;
  for (const std::vector<int>& pass : program_.passes()) reductions += std::ssize(pass);
  const int64_t results = parts_ > 1 ? reductions * groups_ * parts_ : 0;
  partial_results_ = workspace_.add<std::byte>(results * program_.scratch_bytes());
}

FusedLoop::FusedLoop(const Problem& elemwise)
    : FusedLoop(loops::lower(loops::alone(elemwise)).value(), threads_of(elemwise)) {}

// If each element is read only by the point that stores over it.
bool FusedLoop::may_overwrite(size_t input) const {
  const loops::Nest& nest = program_.nest();
  const loops::Store& store = nest.stores.back();
  return store.output == 0 && std::ranges::all_of(nest.program, [&](const loops::Instruction& load) {
           if (load.op != loops::Op::Load || std::ranges::count(load.numbers, input) == 0) return true;
           return load.operands[0] == store.offset && size_of(load.dtype) == size_of(nest[store.value].dtype);
         });
}

void FusedLoop::run_by_groups(const Call& call) const {
  const int64_t points = program_.nest().count() / groups_;
  const int64_t cost = points * (2 + std::ssize(program_.steps())) / 4;
  pool_of(call.stream).for_ranges(groups_, cost, [&](Range groups, int thread) {
    TileCursor at = cursor(call, thread);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      at.move_to_group(group);
      for (size_t pass = 0; pass < program_.passes().size(); ++pass) at.run_pass(pass, {0, tiles_});
      at.store({0, tiles_});
    }
  });
}

// The threads meet after each pass, and the stores come last.
void FusedLoop::run_in_parts(const Call& call) const {
  const std::vector<std::vector<int>>& passes = program_.passes();
  const int64_t stride = program_.scratch_bytes();
  for (size_t pass = 0; pass <= passes.size(); ++pass) {
    pool_of(call.stream).for_each(groups_ * parts_, [&](int64_t task, int thread) {
      const int64_t group = task / parts_;
      const int64_t part = task % parts_;
      int64_t reduction = 0;
      const auto next_results = [&] {
        return partial_results_.in(call) + (reduction++ * groups_ + group) * parts_ * stride;
      };
      TileCursor at = cursor(call, thread);
      at.move_to_group(group);
      for (size_t done = 0; done < pass; ++done) {
        for (const int step : passes[done]) at.join_reductions(step, next_results(), stride, parts_);
      }
      const Range tiles = part_of(tiles_, parts_, part);
      if (pass == passes.size()) return at.store(tiles);
      at.run_pass(pass, tiles);
      for (const int step : passes[pass])
        std::ranges::copy(at.total_of(step), next_results() + part * stride);
    });
  }
}

}  // namespace graven::dnn::cpu
