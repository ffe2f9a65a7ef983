// A thread walks down a strip with two channels. Each warp has a ring of its own, for 8 chunks of channels.
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/conv/depthwise_rows.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kColumns = DepthwiseStrips::kColumns, kWarps = 4, kWarpChunks = 32 / kQuad;
constexpr int kPixelBytes = kWarpChunks * kVectorBytes;

template <int kTaps, int kStride>
using Strip = Stencil<kTaps, kStride, kColumns, kStride == 1 ? 5 : 2, kQuad * kPixelBytes>;

using Pair = Vector<float, 2>;

struct Strips {
  Images g;
  Divisor chunks, across, down;
  int count, rows;  // Of the chunks across all samples, and of a band.
  float share;
  Epilogue epilogue;
  const __half* x;
  const float* w;
  __half *y, *shares;
  int first_block = 0;

  __device__ StripCorner corner(int block, int chunk) const {
    int index = (block * kWarps + threadIdx.x / 32) * kWarpChunks + chunk;
    const bool exists = index < count;
    const int channel = chunks.take(index) * kChunk, left = across.take(index) * kColumns;
    return {index, left, channel, exists};
  }
};

// The rows of results that have begun, by their age.
template <class S>
class Sums {
 public:
  __device__ explicit Sums(Pair bias) : bias_(bias) {
    GRAVEN_UNROLL
    for (int i = 0; i < S::kBegun * kColumns; ++i) sums_[i / kColumns][i % kColumns] = bias;
  }

  // Costs nothing before add(), whose first products then write to other registers than they read.
  __device__ void begin_row() {
    GRAVEN_UNROLL
    for (int i = S::kBegun * kColumns - 1; i >= 0; --i)
      sums_[i / kColumns][i % kColumns] = i < kColumns ? bias_ : sums_[i / kColumns - 1][i % kColumns];
  }

  __device__ void add(const char* pixels, const Vector<Pair, S::kTaps * S::kTaps>& filter) {
    GRAVEN_UNROLL
    for (int down = 0; down < S::kStride; ++down) {
      const auto inputs = generate<S::kInColumns>([&](int column) {
        return load<__half, 2>(pixels + down * S::kRowBytes + column * kPixelBytes, 0);
      });
      GRAVEN_UNROLL
      for (int age = S::kBegun - 1; age >= 0; --age) {
        const int tap_row = age * S::kStride + down;
        GRAVEN_UNROLL
        for (int i = 0; i < S::kTaps * kColumns && tap_row < S::kTaps; ++i) {
          const int right = i / kColumns, column = i % kColumns;
          multiply_add(sums_[age][column], inputs[column * S::kStride + right],
                       filter[tap_row * S::kTaps + right]);
        }
      }
    }
  }

  __device__ Pair oldest(int column) const { return sums_[S::kBegun - 1][column]; }

 private:
  Pair bias_, sums_[S::kBegun][kColumns];
};

// Without a branch, which would keep the compiler from overlapping the activations.
__device__ __forceinline__ void store_if(bool condition, __half* to, Pair values) {
  const __half2 pair = __floats2half2_rn(values[0], values[1]);
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b32 [%0], %1; }" ::"l"(to),
               "r"(reinterpret_cast<const uint32_t&>(pair)), "r"(int{condition}));
}

template <class S, bool kShares>
__global__ void __launch_bounds__(32 * kWarps, S::kTaps == 3   ? 5
                                               : S::kTaps == 5 ? 3
                                                               : 2)
    depthwise_strips_kernel(const __grid_constant__ Strips s) {
  extern __shared__ __align__(kPixelBytes) char shared[];
  const Images& g = s.g;
  const int lane = threadIdx.x % 32;
  int block = place_from(s.first_block, blockIdx.x);
  const int band_index = s.down.take(block);
  const Band<S> band(g, band_index, s.rows);
  const char* pixels = shared + threadIdx.x / 32 * S::kRingBytes;
  InputRing<S> ring(g, s.x, s.corner(block, lane % kWarpChunks), lane / kWarpChunks, band,
                    pixels + lane * kVectorBytes);
  const StripCorner at = s.corner(block, lane / kQuad);
  const int channel = at.channel + lane % kQuad * 2, columns = at.exists ? g.out_width - at.left : 0;
  const auto filter = generate<S::kTaps * S::kTaps>(
      [&](int tap) { return load<float, 2>(advanced(s.w + channel, tap, g.channels), 0); });
  // Loads return in order, so a later one would wait for all that the ring has requested.
  const auto bias =
      s.epilogue.bias != nullptr ? load_stored<__half, 2>(s.epilogue.bias, channel) : Vector<__half, 2>{};
  __half* y = s.y + g.output_at(at.sample, band.top, at.left, channel);
  ring.start();

  Pair total{};
  with_activation<__half, true>(s.epilogue.activation, [&](auto activate) {
    Sums<S> sums(widen(bias));
    int row = band.first_ended;
    const auto end_row = [&] {
      if (row++ < 0) return;
      GRAVEN_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const Pair result{activate(sums.oldest(column)[0]), activate(sums.oldest(column)[1])};
        store_if(column < columns, advanced(y, column, g.out_stride), result);
        if (kShares && column < columns) total += result;
      }
      y += g.out_width * g.out_stride;
    };
#pragma unroll 1
    for (int input = band.first_input; input < band.end_input && row < band.rows; input += S::kStride) {
      const int step = ring.await();
      __syncwarp();
      ring.request();
      sums.begin_row();
      sums.add(pixels + step + lane * sizeof(__half2), filter);
      end_row();
    }
#pragma unroll 1
    while (row < band.rows) {
      sums.begin_row();
      end_row();
    }
  });
  if (kShares && at.exists) {
    const int64_t strip =
        (int64_t{at.sample} * s.down.value + band_index) * s.across.value + at.left / kColumns;
    store<__half>(s.shares, strip * g.channels + channel, Pair{total[0] * s.share, total[1] * s.share});
  }
}

template <class S>
void launch_strips(const Queue& queue, Strips s) {
  const unsigned blocks = blocks_for(s.count, kWarps * kWarpChunks) * s.down.value;
  s.first_block = queue.turn_around() ? blocks - 1 : 0;
  launch(queue, s.shares != nullptr ? depthwise_strips_kernel<S, true> : depthwise_strips_kernel<S, false>,
         {.blocks = blocks, .threads = 32 * kWarps, .shared_bytes = kWarps * S::kRingBytes, .spreads = true},
         s);
}

}  // namespace

// Bands read the rows between them twice, so a low image stays whole if each scheduler has a warp anyway.
DepthwiseStrips::DepthwiseStrips(const WindowGeometry& g, const Hardware& hardware)
    : across(blocks_for(g.width.out, kColumns)), down(blocks_for(g.height.out, kColumns)) {
  const int64_t warps = g.batch * across * g.groups / (kWarpChunks * kChunk);
  if (down <= 4 && warps >= 4 * hardware.multiprocessors) down = 1;
  rows = blocks_for(g.height.out, down);
}

void run_depthwise_strips(const Queue& queue, const Convolution& c, void* shares) {
  const WindowGeometry& g = c.geometry;
  const DepthwiseStrips cut(g, queue.hardware);
  const Strips strips{Images(c),
                      Divisor(g.groups / kChunk),
                      Divisor(cut.across),
                      Divisor(cut.down),
                      static_cast<int>(g.batch * cut.across * g.groups / kChunk),
                      cut.rows,
                      1.F / cut.most_pixels(),
                      c.epilogue,
                      static_cast<const __half*>(c.x),
                      static_cast<const float*>(c.w),
                      static_cast<__half*>(c.y),
                      static_cast<__half*>(shares)};
  with_window(g, [&]<int kTaps, int kStride>() {
    if constexpr (kTaps != 5 || kStride != 1) launch_strips<Strip<kTaps, kStride>>(queue, strips);
  });
}

}  // namespace graven::dnn::cuda
