#include "dnn/cuda/gemm/select.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/gemm/sm80/mma_gemm.h"
#include "dnn/cuda/gemm/sm90/implicit_gemm.h"

namespace graven::dnn::cuda {

TilingRule::TilingRule(const Problem& problem, const Lowered& lowered)
    : lowered_(lowered), epilogue_(problem), profile_(profile_of(problem)) {}

// For a GEMM that does not fill the chip, even with the smallest tiles.
GemmTiling TilingRule::small_blocks() const {
  if (steps_ < limits_.deep_steps) return {64, 32};
  const int split_k = most_split_k(lowered_, 64, 32, profile_.hardware);
  if (split_k >= limits_.least_narrow_split_k || steps_ < limits_.very_deep_steps) return {64, 32, split_k};
  return {64, 64, most_split_k(lowered_, 64, 64, profile_.hardware)};
}

// Small tiles while they do not fill the chip; beyond that, wider ones for deeper GEMMs.
GemmTiling TilingRule::blocks() const {
  const int64_t waves = lowered_.tiles(64, 64) / multiprocessors_;
  const bool is_deep = steps_ >= limits_.deep_steps;
  if (waves == 0 && lowered_.tiles(64, 32) <= multiprocessors_ * 5 / 4) return small_blocks();
  if (n_ <= 32) return {waves < limits_.few_waves ? 64 : 128, 32};
  // Taller tiles spare a deep GEMM a second wave.
  if (waves == 1 && is_deep && lowered_.tiles(128, 64) <= multiprocessors_) return {128, 64};
  if (waves < limits_.few_waves || (epilogue_.has_z() && (lowered_.is_pointwise() || !is_deep)))
    return {64, 64};
  if (waves >= limits_.many_waves && is_deep && n_ >= limits_.wide_n) return {128, 128};
  const bool fills_wide = round_up(n_, 128) == round_up(n_, 64);
  return fills_wide && (steps_ >= limits_.few_steps || n_ < 128) ? GemmTiling{64, 128} : GemmTiling{128, 64};
}

// Ping-pong needs deep GEMMs of wide tiles. It waits for z with the tensor cores idle, which only the depth
// of a window makes up for.
GemmTiling TilingRule::tiling() const {
  const int64_t tiles = lowered_.tiles(128, 128);
  if (lowered_.is_pointwise()) {
    const bool fills_clusters = !epilogue_.has_z() && steps_ >= limits_.deep_steps &&
                                tiles >= 2 * multiprocessors_ && round_up(n_, 256) * 7 <= n_ * 8;
    return fills_clusters ? GemmTiling{128, 128, 1, GemmSchedule::MulticastPingPong} : blocks();
  }
  const bool is_wide = round_up(n_, 128) * 3 <= n_ * 4;
  const bool fills_chip =
      2 * tiles >= multiprocessors_ && tiles * steps_ / multiprocessors_ >= limits_.least_ping_pong_work;
  return steps_ >= limits_.very_deep_steps && is_wide && fills_chip
             ? GemmTiling{128, 128, 1, GemmSchedule::PingPong}
             : blocks();
}

// They do on deep, wide, pointwise GEMMs whose epilogue they fuse.
bool TilingRule::libraries_beat_blocks() const {
  const bool is_linear = epilogue_.activation().kind == schema::ActivationKind::Identity;
  if (!lowered_.is_pointwise() || lowered_.repack || n_ < limits_.least_library_n ||
      !libraries_fuse(epilogue_.activation()))
    return false;
  const int64_t work = steps_ * lowered_.tiles(64, 32) / multiprocessors_;
  // Ours overlap with the kernels around them, which counts for more in a short GEMM.
  if (work < limits_.least_library_work) return false;
  // With few tiles they split K and add up the parts in a second kernel, which only great depth repays.
  const bool suits_libraries =
      lowered_.tiles(64, 64) >= multiprocessors_ / 3 || steps_ > limits_.most_split_steps;
  if (is_linear && suits_libraries && steps_ >= limits_.least_library_steps) return true;
  return steps_ >= (epilogue_.has_z() ? limits_.deep_steps : limits_.few_steps) &&
         lowered_.tiles(128, 128) >= multiprocessors_ / 2;
}

// They do on large volumes whose channels fill their tiles, and whose epilogue they fuse.
bool TilingRule::libraries_win_volume() const {
  return lowered_.given.in_channels % kGemmStepK == 0 && n_ >= limits_.least_library_volume_n &&
         libraries_fuse(epilogue_.activation()) &&
         steps_ * lowered_.tiles(64, 64) / multiprocessors_ >= limits_.least_library_volume_work;
}

// Their larger tiles win back a plain GEMM from ping-pong once it is so deep that finishing a tile hardly
// counts.
bool TilingRule::beats_libraries() const {
  if (!is_planar(lowered_.given)) return !libraries_win_volume();
  const bool is_ping_pong = tiling().schedule != GemmSchedule::Blocks;
  if (is_ping_pong && steps_ <= limits_.very_deep_steps) return true;
  return !libraries_beat_blocks();
}

namespace {

// The largest tiles that fill the chip.
MmaGemm::Tiling mma_tiling(const MmaShape& shape, DType dtype, const Hardware& hardware) {
  const auto waves = [&](MmaGemm::Tiling tiling) { return shape.tiles(tiling) / hardware.multiprocessors; };
  const int n = shape.n <= 32 ? 32 : 64;
  const bool fills_wide = round_up(shape.n, 128) == round_up(shape.n, 64);
  if (dtype != DType::Float32 && fills_wide && waves({128, 128}) >= 2) return {128, 128};
  if (waves({128, n}) >= 2) return {128, n};
  // Split floats take so long that a second kernel is worth a better balance.
  if (dtype != DType::Float32 && waves({64, n}) >= 1) return {64, n};
  const int split_k = shape.most_split_k({64, n}, hardware);
  if (2 * shape.tiles({64, n}) * split_k >= hardware.multiprocessors) return {64, n, split_k};
  return {64, 32, shape.most_split_k({64, 32}, hardware)};
}

// The libraries are at their best on deep, dense GEMMs that fill the chip with rows of whole vectors.
bool mma_beats_libraries(const Problem& problem, const MmaShape& shape) {
  const CudaDevice& device = device_of(problem);
  const GpuProfile::Gemm& limits = device.profile().gemm;
  const DType dtype = problem.outputs[0].dtype;
  const WindowGeometry g = as_convolution(problem).value();
  // A narrow group leaves most of a tile empty, where cuDNN merges groups. In float32 it does not.
  const int64_t least_group = dtype == DType::Float32 ? limits.least_float32_group : limits.least_group;
  if (g.groups > 1 && g.group_inputs() + g.group_outputs() < 2 * least_group) return false;
  if (dtype == DType::Float32) {
    const bool is_few_deep_rows =
        problem.is<op::MatMul>() &&
        std::min(g.in_channels, g.out_channels) >= limits.least_library_float32_side &&
        shape.tiles({128, 64}) < limits.few_waves * device.hardware().multiprocessors;
    return device.hardware().has_fast_tf32 && !device.allows_tf32() && !is_few_deep_rows;
  }
  const int64_t lanes = kVectorBytes / size_of(dtype);
  if (g.groups > 1 || g.in_channels % lanes != 0 || g.out_channels % lanes != 0) return true;
  if (!problem.is<op::MatMul>() && shape.tiles({64, 64}) < device.hardware().multiprocessors) return true;
  return shape.steps <
         (libraries_fuse(EpiloguePlan(problem).activation()) ? limits.few_steps : limits.deep_steps);
}

// TMA takes each tap in whole steps, which few channels leave mostly empty.
bool wastes_steps(const Lowered& lowered, const MmaShape& shape) {
  const bool is_narrow_group = lowered.given.groups > 1 && 2 * lowered.given.group_inputs() <= kGemmStepK;
  return is_narrow_group || (!lowered.repack && lowered.steps() >= 2 * shape.steps);
}

}  // namespace

Preference select_gemm(const Problem& problem) {
  const std::optional<MmaShape> shape = mma_shape(problem);
  const std::optional<MatMulGeometry> gemm = as_gemm(problem);
  if (gemm && is_tiny(*gemm) && (!shape || shape->m <= profile_of(problem).gemm.most_dot_rows))
    return {"dot"};
  Preference names;
  const std::optional<Lowered> lowered = lower(problem);
  if (lowered && !(shape && wastes_steps(*lowered, *shape))) {
    const TilingRule rule(problem, *lowered);
    if (rule.beats_libraries()) names.push_back(algorithm_name(rule.tiling()));
  } else if (shape && ((lowered && lowered->given.groups == 1) || mma_beats_libraries(problem, *shape))) {
    names.push_back(
        mma_algorithm_name(mma_tiling(*shape, problem.outputs[0].dtype, device_of(problem).hardware())));
  }
  // cuDNN fuses a convolution's ReLU.
  if (problem.is<op::MatMul>() || EpiloguePlan(problem).activation().kind != schema::ActivationKind::Relu)
    names.emplace_back("cublas");
  return names;
}

Preference select_matmul(const Problem& problem) {
  return problem.is<op::MatMul>() ? select_gemm(problem) : Preference();
}

}  // namespace graven::dnn::cuda
