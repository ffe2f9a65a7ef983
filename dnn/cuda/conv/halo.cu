// A block keeps to some bundles, and goes through tiles. Within a tile, its warps share out jobs of a few
// pixels and one strip of filters.
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/conv/halo_tile.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

template <class T>
struct Halo {
  HaloTile<T> input;
  HaloConvolution::Channels channels;
  Divisor slabs;  // A slab is the bundles of one block.
  Divisor strips, slab_strips, vectors;
  int slab_bundles, slab_filter_bytes, halo_bytes;
  int reach_count, pixels, tiles, taps;
  int out_channels, out_stride, group_inputs, group_outputs;
  Epilogue epilogue;
  const char* w;
  void* y;
};

// What the jobs of one tile read.
struct Shared {
  char* filters;
  int* reaches;  // For each vector of K, how far it lies from the start of a window.
  int* windows;  // For each pixel of a tile, where that is,
  int* outputs;  // and which pixel of y it gives.
  char* tile;
};

// Where a lane's results of one pixel come from, and where they go.
struct Results {
  const char *window, *strip;
  int filter, channel, count;  // The first, within its bundle and among all.
  int pixel;
};

// A value that is not finite makes a NaN with a zero that stands for no weight, and when a float32 is split.
// This sums the true terms alone.
template <class T>
__device__ __noinline__ void compute_plainly(const Halo<T>& h, Results results) {
  for (int own = 0; own < results.count; ++own) {
    const int filter = results.filter + own, first = filter / h.group_outputs * h.group_inputs;
    Vector<float, 1> sum{};
    for (int tap = 0; tap < h.taps && !isnan(sum[0]); ++tap) {
      for (int input = first; input < first + h.group_inputs; ++input) {
        const int k = tap * h.channels.vectors * kLanes<T> + input;
        sum[0] += load<T>(results.window + h.input.tap_offset(tap), input) *
                  load<T>(results.strip, HaloConvolution::packed_position(h.channels.strip, kLanes<T>,
                                                                          filter % h.channels.strip, k));
      }
    }
    finish<T>(h.epilogue, h.y, results.pixel * h.out_stride + results.channel + own, results.channel + own,
              sum);
  }
}

// Of a job's sums, a lane has kOwn neighbouring channels in each of kRows pixels.
template <class T, int kPixels, int kStrip>
class Job {
 public:
  __device__ Job(const Halo<T>& h, const Shared& shared, int slab, int index) : h_(h), shared_(shared) {
    int bundle = h.slab_strips.take(index);
    filters_ = shared.filters + bundle * h.channels.steps * kStrip * HaloConvolution::kStepBytes;
    filter_ = h.strips.take(bundle) * kStrip + lane() % 4 * kOwn;
    tile_ = shared.tile + bundle * h.channels.vectors * kVectorBytes;
    first_pixel_ = index * kPixels;
    channel_ = (slab * h.slab_bundles + bundle) * h.channels.outputs + filter_;
    own_channels_ = min(h.channels.outputs - filter_, h.out_channels - channel_);
  }

  __device__ void multiply() {
    const auto windows = generate<kDown>([&](int down) {
      return shared_address(tile_) + shared_.windows[first_pixel_ + down * 16 + lane() % 16];
    });
    const int* reach = shared_.reaches + lane() / 16;
#pragma unroll 2
    for (int step = 0; step < h_.channels.steps; ++step) {
      const int offset = reach[2 * step];
      const auto b = generate<2>([&](int half) {
        return load_stored<uint32_t, kAcross>(filters_, ((2 * step + half) * 32 + lane()) * kAcross);
      });
      const auto a = generate<kDown>([&](int down) { return load_matrices<false>(windows[down] + offset); });
      GRAVEN_UNROLL
      for (int down = 0; down < kDown; ++down) {
        const LeftOperand<T> left(a[down]);
        GRAVEN_UNROLL
        for (int across = 0; across < kAcross; ++across)
          cuda::multiply<T>(sums_.lanes + (down * kAcross + across) * 4, left, b[0][across], b[1][across]);
      }
    }
  }

  __device__ bool has_nan() const { return isnan(sum_of(sums_)); }

  __device__ void finish_plainly() const {
#pragma unroll 1
    for (int row = 0; row < kRows; ++row) {
      const int output = shared_.outputs[pixel_of(row)];
      if (output < 0) continue;
      compute_plainly(h_, {tile_ + shared_.windows[pixel_of(row)], filters_, filter_, channel_,
                           min(own_channels_, kOwn), output});
    }
  }

  __device__ void finish() {
    constexpr int kWidest = std::min(kOwn, kLanes<T>);
    const auto outputs = generate<kRows>([&](int row) { return shared_.outputs[pixel_of(row)]; });
    const auto with_width = [&](auto action) {
      h_.out_channels % kWidest == 0 ? action(Lanes<kWidest>()) : action(Lanes<1>());
    };
    // z may be y, so it is read first: no load then waits for a store.
    with_width([&]<int N>(Lanes<N>) { add_bias_and_z<N>(outputs); });
    sums_ = with_activation<T>(h_.epilogue.activation, [&](auto activate) {
      return generate<kRows * kOwn>([&](int i) { return activate(sums_[i]); });
    });
    with_width([&]<int N>(Lanes<N>) {
      for_own<N>(outputs, [&](int row, int channel, int position) {
        store<T>(h_.y, position, generate<N>([&](int i) { return sums_[place_of(row, channel + i)]; }));
      });
    });
  }

 private:
  static constexpr int kDown = kPixels / 16, kAcross = kStrip / 8, kRows = 2 * kDown, kOwn = 2 * kAcross;
  using Outputs = Vector<int, kRows>;

  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int place_of(int row, int channel) {
    return (row / 2 * kAcross + channel / 2) * 4 + row % 2 * 2 + channel % 2;
  }
  __device__ int pixel_of(int row) const { return first_pixel_ + row * 8 + lane() / 4; }

  // Calls visit(row, channel, position in y) for the lane's results, N at a time.
  template <int N, class Visit>
  __device__ void for_own(const Outputs& outputs, Visit visit) const {
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * kOwn; i += N) {
      const int row = i / kOwn, channel = i % kOwn;
      if (outputs[row] >= 0 && channel < own_channels_)
        visit(row, channel, outputs[row] * h_.out_stride + channel_ + channel);
    }
  }

  template <int N>
  __device__ void add_bias_and_z(const Outputs& outputs) {
    const auto add = [&](int row, int channel, const Vector<float, N>& terms) {
      GRAVEN_UNROLL
      for (int i = 0; i < N; ++i) sums_[place_of(row, channel + i)] += terms[i];
    };
    // The nearest element stands in for one that does not exist, so that no load is behind a branch.
    const auto nearest = [&](int channel) { return min(channel_ + channel, h_.out_channels - N); };
    GRAVEN_UNROLL
    for (int channel = 0; channel < kOwn; channel += N) {
      if (h_.epilogue.bias == nullptr) break;
      const auto bias = load<T, N>(h_.epilogue.bias, nearest(channel));
      GRAVEN_UNROLL
      for (int row = 0; row < kRows; ++row) add(row, channel, bias);
    }
    if (h_.epilogue.z == nullptr) return;
    GRAVEN_UNROLL
    for (int i = 0; i < kRows * kOwn; i += N)
      add(i / kOwn, i % kOwn,
          load<T, N>(h_.epilogue.z, max(outputs[i / kOwn], 0) * h_.out_channels + nearest(i % kOwn)));
  }

  const Halo<T>& h_;
  Shared shared_;
  const char *filters_, *tile_;
  int first_pixel_;
  int filter_, channel_;  // The lane's first, within the bundle and among all.
  int own_channels_;      // So many of them exist, or more.
  Vector<float, kRows * kOwn> sums_{};
};

template <class T, int kPixels, int kStrip>
__global__ void __launch_bounds__(kBlockThreads,
                                  HaloConvolution::resident_threads(kStrip, kPixels, sizeof(T)) /
                                      kBlockThreads) halo_kernel(const __grid_constant__ Halo<T> h) {
  extern __shared__ __align__(kVectorBytes) char bytes[];
  int* const reaches = reinterpret_cast<int*>(bytes + h.slab_filter_bytes);
  int* const windows = reaches + h.reach_count;
  // The outputs and the tile come twice, so that the next is copied during the work on this one.
  const auto in_stage = [&](int stage) {
    int* const outputs = windows + h.pixels + stage * (h.pixels + h.halo_bytes / sizeof(int));
    return Shared{bytes, reaches, windows, outputs, reinterpret_cast<char*>(outputs + h.pixels)};
  };
  int tile = blockIdx.x;
  const int slab = h.slabs.take(tile);

  // The last slab may reach beyond the last bundle.
  const int filter_bytes =
      h.slab_filter_bytes / h.slab_bundles * (h.channels.bundles - slab * h.slab_bundles);
  for (int at = threadIdx.x * kVectorBytes; at < h.slab_filter_bytes; at += blockDim.x * kVectorBytes)
    copy_async(shared_address(bytes + at), h.w + slab * h.slab_filter_bytes + (at < filter_bytes ? at : 0),
               at < filter_bytes);
  for (int index = threadIdx.x; index < 2 * h.channels.steps; index += blockDim.x) {
    int tap = index;
    const int vector = h.vectors.take(tap);
    reaches[index] = h.input.tap_offset(min(tap, h.taps - 1)) + vector * kVectorBytes;
  }
  for (int pixel = threadIdx.x; pixel < h.pixels; pixel += blockDim.x)
    windows[pixel] = h.input.window_offset(pixel);
  await_inputs();

  const int walkers = gridDim.x / h.slabs.value;
  for (int stage = 0, next = tile; next - walkers < h.tiles; next += walkers, stage ^= 1) {
    if (next != tile) {
      await_copies<0>();
      __syncthreads();
    }
    if (next < h.tiles) {
      const Shared filled = in_stage(stage);
      const auto corner = h.input.corner_of(next);
      h.input.fill(filled.tile, corner, slab * h.slab_bundles * h.channels.inputs);
      commit_copies();
      for (int pixel = threadIdx.x; pixel < h.pixels; pixel += blockDim.x)
        filled.outputs[pixel] = h.input.output_of(corner, pixel);
    }
    if (next == tile) continue;
    for (int index = threadIdx.x / 32; index < h.pixels / kPixels * h.slab_strips.value;
         index += blockDim.x / 32) {
      Job<T, kPixels, kStrip> job(h, in_stage(stage ^ 1), slab, index);
      job.multiply();
      job.has_nan() ? job.finish_plainly() : job.finish();
    }
  }
}

template <class T, int kPixels>
auto kernel_for(int strip) {
  return strip == 8    ? halo_kernel<T, kPixels, 8>
         : strip == 16 ? halo_kernel<T, kPixels, 16>
                       : halo_kernel<T, kPixels, 32>;
}

template <class T>
void launch_tiles(const Queue& queue, const HaloConvolution& p) {
  const WindowGeometry& g = p.geometry;
  const HaloConvolution::Channels& channels = p.channels;
  const HaloConvolution::Tiling& tiling = p.tiling;
  const HaloTile<T> input(p);
  auto kernel = kernel_for<T, 32>(channels.strip);
  if constexpr (kIsNarrowFloat<T>) {
    if (tiling.warp_pixels == 64) kernel = kernel_for<T, 64>(channels.strip);
  }
  launch(queue, kernel, {dim3(tiling.blocks), tiling.threads, tiling.shared_bytes(channels)},
         Halo<T>{.input = input,
                 .channels = channels,
                 .slabs = Divisor(blocks_for(channels.bundles, tiling.bundles)),
                 .strips = Divisor(channels.strips),
                 .slab_strips = Divisor(tiling.bundles * channels.strips),
                 .vectors = Divisor(channels.vectors),
                 .slab_bundles = tiling.bundles,
                 .slab_filter_bytes = tiling.bundles * channels.filter_bytes(),
                 .halo_bytes = tiling.halo.count() * tiling.pixel_bytes(channels),
                 .reach_count = channels.padded_vectors(),
                 .pixels = tiling.padded_pixels(),
                 .tiles = static_cast<int>(g.batch * input.tiles_per_sample()),
                 .taps = static_cast<int>(g.taps()),
                 .out_channels = static_cast<int>(g.out_channels),
                 .out_stride = static_cast<int>(p.pixel_strides.output),
                 .group_inputs = static_cast<int>(g.group_inputs()),
                 .group_outputs = static_cast<int>(g.group_outputs()),
                 .epilogue = p.epilogue,
                 .w = static_cast<const char*>(p.w),
                 .y = p.y});
}

}  // namespace

void run(const Queue& queue, const HaloConvolution& convolution) {
  visit_short_float(convolution.dtype, [&]<class T>(T) { launch_tiles<T>(queue, convolution); });
}

}  // namespace graven::dnn::cuda
