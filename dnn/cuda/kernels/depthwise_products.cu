// A block walks down 8 strips, and each of its warps has a chunk of channels. A row of a product is 8 columns
// of inputs in a pair of channels; a row of taps, as a banded matrix, turns that into 4 columns of results.
#include "dnn/cuda/kernels/depthwise_rows.cuh"
#include "dnn/cuda/kernels/divisor.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/launch.cuh"
#include "dnn/cuda/kernels/warp_matrix.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kTaps = 5, kArea = kTaps * kTaps, kPairs = kChunk / 2, kStrips = 8, kOutQuads = 2;
constexpr int kWarps = 4, kThreads = 32 * kWarps, kResidents = 3;

using S = Stencil<kTaps, 1, kOutQuads * kQuad, 4, kThreads * kVectorBytes>;

struct Products {
  Images g;
  Divisor slabs, across, down;
  int batch, rows, first_block;
  Epilogue epilogue;
  const __half *x, *w;
  __half* y;
  uint32_t first_operand = 0x3210;  // For __byte_perm.
};

struct Shared {
  uint4 ring[S::kRingBytes / kVectorBytes];
  uint4 results[2][kOutQuads][kThreads];
  uint4 constants[kWarps][32];  // A chunk's filter comes first, and its bias last.
};

// A cell is a column of a quad in one of the strips. Swizzled, so that neither a cell's chunks nor a chunk's
// cells meet in a bank.
__device__ __forceinline__ int slot_of(int cell, int chunk) {
  return cell * kWarps + (chunk ^ cell / 2 % kWarps);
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
  __device__ explicit Sums(const uint4* filter) {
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
  }

  // Costs nothing before add(), whose products then write to other registers than they read.
  __device__ void begin_row() {
    GRAVEN_UNROLL
    for (int i = kTaps * kPerRow - 1; i >= 0; --i) sum(i) = i < kPerRow ? 0 : sum(i - kPerRow);
  }

  __device__ void add(const Products& p, const uint4* cells) {
    const auto quads = generate<S::kQuads>(
        [&](int quad) { return load_stored<uint32_t, kPairs>(cells + quad * kThreads, 0); });
    // Copies that the compiler cannot see through, or it would gather the registers anew for each product.
    const auto inputs = generate<kPairs>([&](int pair) {
      return generate<4>([&](int i) { return __byte_perm(quads[(i + 1) / 2][pair], i, p.first_operand); });
    });
    GRAVEN_UNROLL
    for (int i = kTaps * kPairs - 1; i >= 0; --i) {
      const int age = i / kPairs, pair = i % kPairs;
      multiply(sums_[age][pair], inputs[pair], filter_[age][pair][0], filter_[age][pair][1]);
    }
  }

  __device__ float oldest(int quad, int channel) const {
    return sums_[kTaps - 1][channel / 2][2 * quad + channel % 2];
  }

 private:
  static constexpr int kPerRow = kPairs * 4;

  __device__ float& sum(int i) { return sums_[i / kPerRow][i % kPerRow / 4][i % 4]; }

  uint32_t filter_[kTaps][kPairs][2];
  float sums_[kTaps][kPairs][4] = {};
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
    depthwise_products_kernel(const __grid_constant__ Products p) {
  __shared__ __align__(128) Shared shared;
  const Images& g = p.g;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Share share(p);
  const int channel = min(share.first_channel + warp * kChunk, g.channels - kChunk);
  const int moved = slot_of(threadIdx.x / kWarps, threadIdx.x % kWarps), own = slot_of(lane, warp);
  const Band<S> band(g, share.band, p.rows);
  InputRing<S> ring(g, p.x, share.at, share.column, band, shared.ring + moved);
  const auto* bias = static_cast<const __half*>(p.epilogue.bias);
  const bool takes_bias = lane == 31 && bias != nullptr;
  copy_async(shared_address(&shared.constants[warp][lane]),
             takes_bias ? bias + channel : p.w + int64_t{channel} * kArea + min(lane, kArea - 1) * kChunk,
             takes_bias || lane < kArea);
  commit_copies();
  __half* y = p.y + g.output_at(share.at.sample, band.top, share.at.left + share.column, share.at.channel);
  const int columns = share.at.exists ? g.out_width - share.at.left - share.column : 0;
  ring.start();
  await_copies<S::kAhead>();
  __syncwarp();
  Sums sums(shared.constants[warp]);

  // A row of results leaves a step after it has ended, so that one barrier serves both directions.
  int row = band.first_ended;
  const auto send_last_row = [&] {
    GRAVEN_UNROLL
    for (int quad = 0; quad < kOutQuads; ++quad) {
      const uint4 results = shared.results[~row & 1][quad][moved];
      if (row > 0 && quad * kQuad < columns)
        *reinterpret_cast<uint4*>(advanced(y, quad * kQuad, g.channels)) = results;
    }
    if (row > 0) y += g.out_width * g.channels;
  };
  float probe = 0;
  with_activation<__half, true>(p.epilogue.activation, [&](auto activate) {
    const auto end_row = [&] {
      const auto biases = load<__half, kChunk>(&shared.constants[warp][31], 0);
      GRAVEN_UNROLL
      for (int quad = 0; quad < kOutQuads; ++quad) {
        probe += sum_of(generate<kPairs>([&](int pair) { return sums.oldest(quad, 2 * pair); }));
        store<__half>(&shared.results[row & 1][quad][own], 0,
                      generate<kChunk>([&](int i) { return activate(sums.oldest(quad, i) + biases[i]); }));
      }
    };
#pragma unroll 1
    for (int input = band.first_input; input < band.end_input && row < band.rows; ++input, ++row) {
      const int step = ring.await();
      __syncthreads();
      sums.begin_row();
      sums.add(p, shared.ring + step / kVectorBytes + own);
      send_last_row();
      ring.request();
      if (row >= 0) end_row();
    }
#pragma unroll 1
    for (; row < band.rows; ++row) {
      __syncthreads();
      send_last_row();
      sums.begin_row();
      if (row >= 0) end_row();
    }
  });
  const bool is_spoilt = __syncthreads_or(!isfinite(probe));
  send_last_row();
  if (is_spoilt) convolve_plainly(p);
}

}  // namespace

void run_depthwise_products(const Queue& queue, const Convolution& c) {
  constexpr int kLeastRows = 7;
  const WindowGeometry& g = c.geometry;
  const int slabs = blocks_for(g.groups, kWarps * kChunk), across = blocks_for(g.width.out, S::kColumns);
  const int blocks = slabs * blocks_for(g.batch * across, kStrips);
  // Bands read the rows between them twice, so there are only as many as fit on the chip at once.
  const int bands = std::max(1, kResidents * queue.hardware.multiprocessors / blocks);
  const int rows = std::max<int>(kLeastRows, blocks_for(g.height.out, bands)),
            down = blocks_for(g.height.out, rows);
  launch(queue, depthwise_products_kernel,
         {.blocks = dim3(blocks * down), .threads = kThreads, .spreads = true},
         Products{Images(g), Divisor(slabs), Divisor(across), Divisor(down), static_cast<int>(g.batch), rows,
                  queue.turn_around() ? blocks * down - 1 : 0, c.epilogue, static_cast<const __half*>(c.x),
                  static_cast<const __half*>(c.w), static_cast<__half*>(c.y)});
}

}  // namespace graven::dnn::cuda
