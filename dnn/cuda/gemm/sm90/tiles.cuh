#pragma once

#include "dnn/cuda/common/cluster.cuh"
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/tma.cuh"
#include "dnn/cuda/common/wgmma.cuh"
#include "dnn/cuda/gemm/sm90/kernels.h"
#include "dnn/cuda/launch.cuh"

// What the schedules of the implicit GEMM share. One warp has TMA fill a ring of stages; four
// warps multiply them, and finish the results straight from their registers.
namespace graven::dnn::cuda {

inline constexpr int kWarps = 4, kMultipliers = 32 * kWarps;
inline constexpr int kMaxStages = 12, kBarrierBytes = 2 * kMaxStages * Barrier::kBytes;

// See ImplicitGemm's `factors` and `is_glu`.
enum class Form { Plain, ScaledInput, Glu };

template <class Float, int kRowCount, int kColumnCount, Form kForm>
struct Tile {
  using Element = Float;
  static constexpr int kM = kRowCount, kN = kColumnCount;
  static constexpr bool kIsScaled = kForm == Form::ScaledInput, kIsGlu = kForm == Form::Glu;
  static constexpr int kWindowBytes = kM * kRowBytes, kFilterBytes = kN * kRowBytes;
  static constexpr int kStageBytes =
      kWindowBytes + kFilterBytes + (kIsScaled ? kScaledSamples * kRowBytes : 0);
};

struct Gemm {
  struct Axis {
    int stride, dilation, pad;

    explicit Axis(const WindowAxis& axis)
        : stride(axis.stride), dilation(axis.dilation), pad(axis.pad_begin) {}
  };

  CUtensorMap x;
  Divisor out_width, out_height, out_depth, steps_per_tap, taps_across, taps_down, strips_per_group;
  Axis depth, height, width;
  int m, n, padded_n;  // The columns are those of a group.
  int strips, y_stride, steps, step_bytes;
  int first_row;  // Of the tile that the walk starts at.
  GemmRows rows;
  Epilogue epilogue;
  const char* w;
  void* y;

  Gemm(const Queue& queue, const ImplicitGemm& p)
      : x(p.x),
        out_width(p.geometry.width.out),
        out_height(p.geometry.height.out),
        out_depth(p.geometry.depth.out),
        steps_per_tap(blocks_for(p.geometry.group_inputs(), kGemmStepK)),
        taps_across(p.geometry.width.taps),
        taps_down(p.geometry.height.taps),
        strips_per_group(blocks_for(p.geometry.group_outputs(), p.tiling.n * p.tiling.multicast_blocks()) *
                         p.tiling.multicast_blocks()),
        depth(p.geometry.depth),
        height(p.geometry.height),
        width(p.geometry.width),
        m(p.geometry.batch * p.geometry.out_pixels()),
        n(p.geometry.group_outputs()),
        padded_n(blocks_for(n, kMaxTileN) * kMaxTileN),
        strips(strips_per_group.value * p.geometry.groups),
        y_stride(p.y_stride),
        steps(steps_per_tap.value * p.geometry.taps()),
        step_bytes(p.geometry.groups * padded_n * kRowBytes),
        first_row(queue.turn_around() ? (m - 1) / p.tiling.m * p.tiling.m : 0),
        rows(p.rows),
        epilogue(p.epilogue),
        w(static_cast<const char*>(p.w)),
        y(p.y) {}
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A thread's place in the ring. Shared memory holds the stages, then their barriers.
template <class T>
struct Ring {
  uint32_t start;
  int stages, stage = 0, lap = 0;

  __device__ uint32_t windows() const { return start + stage * T::kStageBytes; }
  __device__ uint32_t filters() const { return windows() + T::kWindowBytes; }
  __device__ uint32_t factors() const { return filters() + T::kFilterBytes; }
  __device__ Barrier full(int index) const {
    return {start + stages * T::kStageBytes + index * Barrier::kBytes};
  }
  __device__ Barrier empty(int index) const { return full(kMaxStages + index); }

  // By the warp that fills it.
  __device__ void reset(int readers) const {
    const int lane = threadIdx.x % 32;
    if (lane >= kMaxStages) return;
    full(lane).reset(1);
    empty(lane).reset(readers);
    publish_to_copies();
  }

  __device__ void await_room() const {
    if (lap > 0) empty(stage).await(~lap & 1);
    __syncwarp();
  }

  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    ++lap;
  }
};

// The columns of a tile, which belong to one group.
template <class T>
struct Strip {
  int group, within;

  __device__ Strip(const Gemm& g, int index) : group(index) {
    within = g.strips_per_group.take(group) * T::kN;
  }

  __device__ int first_column(const Gemm& g) const { return group * g.n + within; }
  // A block beyond the last column only keeps its partner company.
  __device__ const char* filters(const Gemm& g, int step) const {
    return g.w + int64_t{step} * g.step_bytes +
           (group * g.padded_n + (within < g.n ? within : 0)) * kRowBytes;
  }
};

// Where the window of a row starts, along the axes of its map.
struct Corner {
  int row, sample, left, top, front = 0;

  __device__ Corner(const Gemm& g, int index, int group = 0) : row(index), sample(index) {
    left = g.out_width.take(sample) * g.width.stride - g.width.pad;
    top = g.out_height.take(sample) * g.height.stride - g.height.pad;
    if (g.rows == GemmRows::VolumeWindows) front = g.out_depth.take(sample) * g.depth.stride - g.depth.pad;
    if (g.rows == GemmRows::GroupWindows) front = sample, sample = group;
  }
};

// What a step of K reads of each window.
class Tap {
 public:
  __device__ Tap(const Gemm& g, int step) : back_(step) {
    part_ = g.steps_per_tap.take(back_);
    right_ = g.taps_across.take(back_);
    down_ = g.taps_down.take(back_);
  }

  __device__ int channel() const { return part_ * kGemmStepK; }

  __device__ void copy(const Gemm& g, const Corner& at, uint32_t to, Barrier done) const {
    if (g.rows == GemmRows::Pixels) return copy_rows(to, g.x, channel(), at.row, done);
    const int right = right_ * g.width.dilation, down = down_ * g.height.dilation;
    g.rows == GemmRows::ImageWindows
        ? copy_tap(to, g.x, channel(), at.left, at.top, at.sample, right, down, done)
        : copy_tap(to, g.x, channel(), at.left, at.top, at.front, at.sample, right, down,
                   back_ * g.depth.dilation, done);
  }

  __device__ void advance(const Gemm& g) {
    if (++part_ == g.steps_per_tap.value) part_ = 0, ++right_;
    if (right_ == g.taps_across.value) right_ = 0, ++down_;
    if (down_ == g.taps_down.value) down_ = 0, ++back_;
  }

 private:
  int part_, right_, down_, back_;
};

// A thread's share of a tile: chunks of 8 channels, 32 channels apart, in rows 8 and 64 apart.
template <class T>
class Results {
 public:
  using Element = typename T::Element;

  __device__ Results(const Gemm& g, const Strip<T>& strip, bool adds_bias = true)
      : g_(g),
        column_(strip.first_column(g) + threadIdx.x % 4 * kChunk),
        columns_left_(g.n - strip.within - threadIdx.x % 4 * kChunk),
        adds_bias_(adds_bias) {
    if (kKeepsBias) read_bias();
  }

  // The sums start as the bias, and z is read while the tensor cores work if there are registers for it.
  __device__ void start(int first_row) {
    row_ = first_row + threadIdx.x / 32 % kWarps * 16 + threadIdx.x % 32 / 4;
    if (!kKeepsBias) read_bias();
    GRAVEN_UNROLL
    for (int i = 0; i < kChunks * kChunk; ++i)
      sum(i / kChunk, i % kChunk) = bias_[i / kChunk % kAcross][i % kChunk];
    if (!T::kIsGlu && kChunks <= kBatch && g_.epilogue.z != nullptr) read_z(0);
  }

  // For each step, calls start(sums, step) on a full stage, and later release(barrier). The products of
  // kPending steps may still run when those of the next start.
  template <int kPending, class Start, class Release>
  __device__ void multiply(Ring<T>& ring, int steps, Start start, Release release) {
    int previous = -1;
    pin(sums_);
    for (int step = 0; step < steps; ++step, ring.advance()) {
      ring.full(ring.stage).await(ring.lap & 1);
      start(sums_, step);
      await_products<kPending>();
      if (kPending == 0 || step > 0) release(ring.empty(kPending == 0 ? ring.stage : previous));
      previous = ring.stage;
    }
    await_products<0>();
    pin(sums_);
    if (kPending > 0 && previous >= 0) release(ring.empty(previous));
  }

  // Each warp's rows go to one block of the cluster, which adds them up. False for the warps that gave theirs
  // away.
  __device__ bool join(float4* partials) {
    constexpr int kQuads = T::kN / 8;
    const int warp = threadIdx.x / 32, owner = warp & (gridDim.z - 1);
    float4* own = partials + (gridDim.z == 2 ? warp & 2 : 0) * kQuads * 32 + threadIdx.x % 32;
    await_cluster();
    if (owner != blockIdx.z) {
      float4* theirs = in_block(own, owner) + blockIdx.z * kQuads * 32;
      GRAVEN_UNROLL
      for (int i = 0; i < kQuads; ++i)
        theirs[i * 32] = {sums_[0][4 * i], sums_[0][4 * i + 1], sums_[0][4 * i + 2], sums_[0][4 * i + 3]};
    }
    synchronize_cluster();
    if (owner != blockIdx.z) return false;
    for (int block = 0; block < gridDim.z; ++block) {
      if (block == owner) continue;
      GRAVEN_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        const float4 part = own[(block * kQuads + i) * 32];
        sums_[0][4 * i] += part.x, sums_[0][4 * i + 1] += part.y, sums_[0][4 * i + 2] += part.z,
            sums_[0][4 * i + 3] += part.w;
      }
    }
    return true;
  }

  __device__ void finish()
    requires(T::kIsGlu)
  {
    static_assert(kChunk == 2 * kGluRun);
    with_activation<Element>(g_.epilogue.activation, [&](auto activate) {
      GRAVEN_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (!exists(chunk)) continue;
        store<Element>(
            g_.y, row_start(chunk) + (column_ + chunk % kAcross * 32) / 2,
            generate<kGluRun>([&](int i) { return activate(sum(chunk, i)) * sum(chunk, kGluRun + i); }));
      }
    });
  }

  __device__ void finish()
    requires(!T::kIsGlu)
  {
    if (g_.epilogue.z != nullptr) {
      GRAVEN_UNROLL
      for (int first = 0; first < kChunks; first += kBatch) {
        if (kChunks > kBatch) read_z(first);
        GRAVEN_UNROLL
        for (int i = 0; i < min(kBatch, kChunks) * kChunk; ++i)
          sum(first + i / kChunk, i % kChunk) += static_cast<float>(z_[i / kChunk][i % kChunk]);
      }
    }
    with_activation<Element>(g_.epilogue.activation, [&](auto activate) {
      GRAVEN_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (exists(chunk))
          store<Element>(g_.y, position(chunk),
                         generate<kChunk>([&](int i) { return activate(sum(chunk, i)); }));
      }
    });
  }

 private:
  static constexpr int kAcross = T::kN / 32, kChunks = T::kM / 32 * kAcross, kBatch = 4;
  static constexpr bool kKeepsBias = T::kN < kMaxTileN;  // From tile to tile, in registers.

  __device__ static int down(int chunk) { return chunk / kAcross / 2 * 64 + chunk / kAcross % 2 * 8; }
  __device__ bool exists(int chunk) const {
    return row_ + down(chunk) < g_.m && chunk % kAcross * 32 < columns_left_;
  }
  __device__ int64_t row_start(int chunk) const { return int64_t{row_ + down(chunk)} * g_.y_stride; }
  __device__ int64_t position(int chunk) const { return row_start(chunk) + column_ + chunk % kAcross * 32; }
  __device__ float& sum(int chunk, int lane) {
    return sums_[chunk / kAcross / 2]
                [chunk % kAcross * 16 + lane / 2 * 4 + chunk / kAcross % 2 * 2 + lane % 2];
  }
  __device__ void read_bias() {
    GRAVEN_UNROLL
    for (int across = 0; across < kAcross; ++across) {
      const bool has_bias = g_.epilogue.bias != nullptr && adds_bias_ && across * 32 < columns_left_;
      bias_[across] = has_bias ? load_stored<Element, kChunk>(g_.epilogue.bias, column_ + across * 32)
                               : Vector<Element, kChunk>{};
    }
  }
  __device__ void read_z(int first) {
    GRAVEN_UNROLL
    for (int i = 0; i < min(kBatch, kChunks); ++i) {
      if (exists(first + i)) z_[i] = load_stored<Element, kChunk>(g_.epilogue.z, position(first + i));
    }
  }

  const Gemm& g_;
  int column_, columns_left_, row_;
  bool adds_bias_;
  Vector<Element, kChunk> bias_[kAcross], z_[kBatch];
  float sums_[T::kM / 64][T::kN / 2];
};

#endif

}  // namespace graven::dnn::cuda
