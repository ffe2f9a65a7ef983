// A block walks down 8 strips, and each of its warps has a chunk of channels. A row of a product is 8 columns
// of inputs in a pair of channels; a row of taps, as a banded matrix, turns that into 4 columns of results.
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/mma.cuh"
#include "dnn/cuda/conv/depthwise_rows.cuh"
#include "dnn/cuda/launch.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kTaps = 5, kArea = kTaps * kTaps, kPairs = kChunk / 2, kStrips = 8, kOutQuads = 2;
constexpr int kWarps = 4, kThreads = 32 * kWarps, kResidents = 3;
// So many rows may end with the one before them, if only padding is left. Any more of it is read as zeros.
constexpr int kLateRows = kTaps / 2;

using S = Stencil<kTaps, 1, kOutQuads * kQuad, 4, kThreads * kVectorBytes>;
static_assert(S::kAhead > kLateRows);

// A lane's sums in one product: a pair of channels in each quad.
using Tile = Vector<float, 2 * kOutQuads>;
using Inputs = Vector<Vector<uint32_t, kPairs>, S::kQuads>;

struct Products {
  Images g;
  Divisor slabs, across, down;
  int batch, rows, first_block;
  Epilogue epilogue;
  const __half *x, *w;
  __half* y;
  uint32_t zero = 0, one = 1;  // For Sums::add.
};

struct Shared {
  char ring[S::kRingBytes];     // A row of results takes the place of the inputs that ended it.
  uint4 constants[kWarps][32];  // A chunk's filter comes first, and its bias last.
  Tile biases[kWarps][kPairs];
};

// A pixel is a column of a quad in one of the strips. Swizzled, so that neither a pixel's chunks nor a
// chunk's pixels meet in a bank.
__device__ __forceinline__ int offset_of(int pixel, int chunk) {
  return (pixel * kWarps + (chunk ^ pixel / 2 % kWarps)) * kVectorBytes;
}

// What a thread copies in and out. It computes other results.
struct Share {
  int first_channel, band, column;
  StripCorner at;

  __device__ explicit Share(const Products& p) : column(threadIdx.x / kWarps % kQuad) {
    int index = place_from(p.first_block, blockIdx.x);
    first_channel = p.slabs.take(index) * kWarps * kChunk;
    band = p.down.take(index);
    index = index * kStrips + threadIdx.x / (kWarps * kQuad);
    const int left = p.across.take(index) * S::kColumns,
              channel = first_channel + threadIdx.x % kWarps * kChunk;
    at = {index, left, channel, index < p.batch && channel < p.g.channels};
  }
};

class Sums {
 public:
  // A lane's part of each matrix is a tap beside a zero, or just zeros.
  __device__ Sums(const uint4* filter, const Tile* biases) : biases_(biases) {
    const int lane = threadIdx.x % 32, parity = lane / kQuad % 2;
    GRAVEN_UNROLL
    for (int quad = 0; quad < 2; ++quad) {
      const unsigned right = quad * kQuad + lane % kQuad - lane / 8;
      const uint32_t place = right < kTaps ? 1U << parity * 16 : 0;
      const auto* taps =
          reinterpret_cast<const uint16_t*>(filter) + parity * kArea + (right < kTaps ? right : 0);
      GRAVEN_UNROLL
      for (int i = 0; i < kTaps * kPairs; ++i)
        filter_[i / kPairs][i % kPairs][quad] = taps[i % kPairs * 2 * kArea + i / kPairs * kTaps] * place;
    }
    GRAVEN_UNROLL
    for (int i = 0; i < kTaps * kPairs; ++i) sums_[i / kPairs][i % kPairs] = biases[i % kPairs];
  }

  // Also begins a row and ages the others. That costs nothing: products write to other registers than they
  // read.
  __device__ void add(const Products& p, const Inputs& quads) {
    // Copies that the compiler cannot see through, or it would gather the registers anew for each product.
    const auto inputs = generate<kPairs>([&](int pair) {
      return Fragment{quads[0][pair] * p.one, quads[1][pair] ^ p.zero, quads[1][pair] * p.one,
                      quads[2][pair] ^ p.zero};
    });
    GRAVEN_UNROLL
    for (int i = kTaps * kPairs - 1; i >= 0; --i) {
      const int age = i / kPairs, pair = i % kPairs;
      sums_[age][pair] = age > 0 ? sums_[age - 1][pair] : biases_[pair];
      multiply(sums_[age][pair].lanes, inputs[pair], filter_[age][pair][0], filter_[age][pair][1]);
    }
  }

  // Stores the row that is `late` rows below the oldest.
  template <class Activate>
  __device__ void end_row(int late, char* pixels, Activate activate) {
    const Tile* row = sums_[kTaps - 1 - late];
    GRAVEN_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) probe_ += row[pair][0] * row[pair][2];
    GRAVEN_UNROLL
    for (int quad = 0; quad < kOutQuads; ++quad) {
      store<__half>(pixels + quad * S::kQuadBytes, 0,
                    generate<kChunk>([&](int i) { return activate(row[i / 2][2 * quad + i % 2]); }));
    }
  }

  __device__ bool were_finite() const { return isfinite(probe_); }

 private:
  const Tile* biases_;
  uint32_t filter_[kTaps][kPairs][2];
  Tile sums_[kTaps][kPairs];
  float probe_ = 0;
};

// Times a zero, an input that is not finite spoils the results near it. Its block then does all again.
__device__ __noinline__ void convolve_plainly(const Products& p) {
  const Images& g = p.g;
  const Share share(p);
  const Band<S> band(g, share.band, p.rows);
#pragma unroll 1
  for (int i = 0; i < band.rows * kOutQuads * kChunk && share.at.exists; ++i) {
    const int row = band.top + i / kChunk / kOutQuads, channel = share.at.channel + i % kChunk,
              column = share.at.left + share.column + i / kChunk % kOutQuads * kQuad;
    if (column >= g.out_width) continue;
    Vector<float, 1> sum{};
#pragma unroll 1
    for (int tap = 0; tap < kArea; ++tap) {
      const unsigned down = row + tap / kTaps - g.pad_top, right = column + tap % kTaps - g.pad_left;
      if (down < g.in_height && right < g.in_width) {
        sum[0] += load<__half>(p.x, g.input_at(share.at.sample, down, right, channel)) *
                  load<__half>(p.w, int64_t{channel} * kArea + tap);
      }
    }
    finish<__half>(p.epilogue, p.y, g.output_at(share.at.sample, row, column, channel), channel, sum);
  }
}

__global__ void __launch_bounds__(kThreads, kResidents)
    depthwise_mma_kernel(const __grid_constant__ Products p) {
  __shared__ __align__(128) Shared shared;
  const Images& g = p.g;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Share share(p);
  const int channel = min(share.first_channel + warp * kChunk, g.channels - kChunk);
  const char* moved = shared.ring + offset_of(threadIdx.x / kWarps, threadIdx.x % kWarps);
  char* own = shared.ring + offset_of(lane, warp);
  const Band<S> band(g, share.band, p.rows);
  const int steps = max(max(1, band.end_input - band.first_input), band.rows - kLateRows - band.first_ended);
  // The rows from this one on end together.
  const int last_rows = band.first_ended + steps < band.rows ? band.first_ended + steps - 1 : band.rows;
  InputRing<S> ring(g, p.x, share.at, share.column, band, moved);
  ring.pad_until(band.first_input + steps);
  const auto* bias = static_cast<const __half*>(p.epilogue.bias);
  const bool takes_bias = lane == 31 && bias != nullptr;
  copy_async(shared_address(&shared.constants[warp][lane]),
             takes_bias ? bias + channel : p.w + int64_t{channel} * kArea + min(lane, kArea - 1) * kChunk,
             takes_bias || lane < kArea);
  commit_copies();
  __half* y = p.y + g.output_at(share.at.sample, band.top + min(0, last_rows) - 1,
                                share.at.left + share.column, share.at.channel);
  const int columns = share.at.exists ? g.out_width - share.at.left - share.column : 0;
  // The matrices are built while the kernel before still runs.
  await_copies<0>();
  __syncwarp();
  if (lane < kPairs) {
    const auto pair = load<__half, 2>(&shared.constants[warp][31], 2 * lane);
    shared.biases[warp][lane] = {pair[0], pair[1], pair[0], pair[1]};
  }
  __syncwarp();
  Sums sums(shared.constants[warp], shared.biases[warp]);
  ring.start();

  const auto receive = [&] {
    const int step = ring.await();
    __syncthreads();
    return generate<S::kQuads>(
        [&](int quad) { return load_stored<uint32_t, kPairs>(own + step + quad * S::kQuadBytes, 0); });
  };
  const auto send = [&](int ended, int step) {
    const int wanted = static_cast<unsigned>(ended) < band.rows ? columns : 0;
    GRAVEN_UNROLL
    for (int quad = 0; quad < kOutQuads; ++quad) {
      const uint4 results = *reinterpret_cast<const uint4*>(moved + step + quad * S::kQuadBytes);
      if (quad * kQuad < wanted) *reinterpret_cast<uint4*>(advanced(y, quad * kQuad, g.out_stride)) = results;
    }
    y += g.out_width * g.out_stride;
  };
  int row = band.first_ended;
#pragma unroll 1
  for (; row < min(0, last_rows); ++row) {
    const Inputs inputs = receive();
    ring.request();
    sums.add(p, inputs);
  }
  with_activation<__half, true>(p.epilogue.activation, [&](auto activate) {
    // A row of results leaves a step after it has ended, so that one barrier serves both directions. A step
    // has no branch, so its activations overlap its products.
    const auto take_step = [&](int late_rows) {
      const Inputs inputs = receive();
      sums.add(p, inputs);
      send(row - 1, ring.next_filled());
      ring.request();
      GRAVEN_UNROLL
      for (int late = 0; late <= late_rows; ++late)
        sums.end_row(late, own + ring.next_filled(late), activate);
      ++row;
    };
#pragma unroll 1
    while (row < last_rows) take_step(0);
    if (row < band.rows) take_step(kLateRows);
  });
  const bool is_spoilt = __syncthreads_or(!sums.were_finite());
  GRAVEN_UNROLL
  for (int late = 0; late <= kLateRows; ++late) send(row - 1 + late, ring.next_filled(late));
  if (is_spoilt) convolve_plainly(p);
}

}  // namespace

void run_depthwise_mma(const Queue& queue, const Convolution& c) {
  constexpr int kLeastRows = 7;
  const WindowGeometry& g = c.geometry;
  const int slabs = blocks_for(g.groups, kWarps * kChunk), across = blocks_for(g.width.out, S::kColumns);
  const int blocks = slabs * blocks_for(g.batch * across, kStrips);
  // Bands read the rows between them twice, so there are only as many as fit on the chip at once.
  const int bands = std::max(1, kResidents * queue.hardware.multiprocessors / blocks);
  const int rows = std::max<int>(kLeastRows, blocks_for(g.height.out, bands)),
            down = blocks_for(g.height.out, rows);
  // A fuller chip is spread by the registers alone.
  const bool spreads = blocks * down <= (kResidents - 1) * queue.hardware.multiprocessors;
  launch(queue, depthwise_mma_kernel,
         {.blocks = dim3(blocks * down), .threads = kThreads, .spreads = spreads},
         Products{Images(c), Divisor(slabs), Divisor(across), Divisor(down), static_cast<int>(g.batch), rows,
                  queue.turn_around() ? blocks * down - 1 : 0, c.epilogue, static_cast<const __half*>(c.x),
                  static_cast<const __half*>(c.w), static_cast<__half*>(c.y)});
}

}  // namespace graven::dnn::cuda
