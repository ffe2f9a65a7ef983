#include "compiler/round_weights.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "dnn/cpu/processor.h"
#include "dnn/cpu/thread_pool.h"

namespace graven::compiler {
namespace {

using Weights = std::span<const float>;

// Between these, a float16 has at least five bits of a scale, and room for the search to raise it.
constexpr float kLeastFloat16Scale = 0x1p-20F, kMostFloat16Scale = 0x1p15F;
// A block whose scale is smaller becomes zeros, since the inverse could overflow.
constexpr float kLeastScale = 1e-37F;

// The values (code - zero_point) * scale.
struct Grid {
  float scale, zero_point;
};

// It always includes zero.
struct Span {
  float low = 0, high = 0;
};

struct Energies {
  double of_errors = 0, of_weights = 0;

  void add(double weight, double rounded) {
    of_errors += (weight - rounded) * (weight - rounded);
    of_weights += weight * weight;
  }
};

Weights weights_of(const Tensor& matrix) {
  return {reinterpret_cast<const float*>(matrix.data()), static_cast<size_t>(matrix.count())};
}

// Of values far below 2^22. Unlike the library's functions, it is vectorised on every processor.
float nearest_integer(float value) {
  constexpr float kShift = 0x1.8p23F;
  return value + kShift - kShift;
}

Span span_of(Weights block) {
  Span span;
  for (const float weight : block) span = {std::min(span.low, weight), std::max(span.high, weight)};
  return span;
}

// The grid that just reaches all weights.
Grid covering_grid(Span span, int bits) {
  if (bits == 8) return {std::max(-span.low, span.high) / INT8_MAX, 128};
  const float scale = (span.high - span.low) / static_cast<float>((1 << bits) - 1);
  return {scale, scale < kLeastScale ? 0 : nearest_integer(-span.low / scale)};
}

// Tries grids that are a little finer or coarser, each at two places. The codes that one gives have a best
// scale, by least squares, which it is judged by. Errors in large weights count for more: a plain sum of
// squares would clip those, which a model minds most.
Grid best_grid(Weights block, Span span, int bits) {
  constexpr int kTrials = 24;
  constexpr float kFewestExtraSteps = -1, kStepsBetweenTrials = 0.25F;
  constexpr float kLeastImportance = 0.25F;
  const auto top = static_cast<float>((1 << bits) - 1);
  const float range = span.high - span.low;
  // In units of the range, where no square overflows.
  std::array<float, kTrials> steps, lowest, highest, products{}, squares{};
  for (int trial = 0; trial < kTrials; ++trial) {
    const int fineness = trial / 2;
    steps[trial] = top + kFewestExtraSteps + static_cast<float>(fineness) * kStepsBetweenTrials;
    const float centered = -span.low / range * steps[trial] - (steps[trial] - top) / 2;
    lowest[trial] = -std::clamp(nearest_integer(centered + (trial % 2 == 0 ? -0.5F : 0.5F)), 0.0F, top);
    highest[trial] = lowest[trial] + top;
  }
  float mean_square = 0;
  for (const float weight : block)
    mean_square += (weight / range) * (weight / range) / static_cast<float>(block.size());
  for (const float weight : block) {
    const float share = weight / range;
    const float importance = share * share / mean_square + kLeastImportance;
    for (int trial = 0; trial < kTrials; ++trial) {
      const float level =
          nearest_integer(std::min(std::max(share * steps[trial], lowest[trial]), highest[trial]));
      products[trial] += importance * share * level;
      squares[trial] += importance * level * level;
    }
  }
  const auto explained = [&](int trial) {
    return products[trial] * products[trial] / std::max(squares[trial], kLeastImportance);
  };
  int best = 0;
  for (int trial = 1; trial < kTrials; ++trial) best = explained(trial) > explained(best) ? trial : best;
  return {products[best] / squares[best] * range, -lowest[best]};
}

// Gives the relative L2 error of all rows. It does not depend on the number of threads.
double for_each_row(int64_t rows, int64_t row_cycles, FunctionRef<Energies(int64_t row)> round) {
  std::vector<Energies> of_rows(rows);
  dnn::cpu::ThreadPool(dnn::cpu::usable_cores()).for_ranges(rows, row_cycles, [&](dnn::Range range, int) {
    for (int64_t row = range.begin; row < range.end; ++row) of_rows[row] = round(row);
  });
  Energies all;
  for (const Energies& row : of_rows) all = {all.of_errors + row.of_errors, all.of_weights + row.of_weights};
  return all.of_errors == 0 ? 0 : std::sqrt(all.of_errors / all.of_weights);
}

class BlockRounder {
 public:
  BlockRounder(const Tensor& matrix, const schema::BlockQuantizedParam& format)
      : weights_(weights_of(matrix)),
        rows_(matrix.shape()[0]),
        columns_(matrix.shape()[1]),
        block_size_(format.block_size),
        blocks_(ceil_div(columns_, block_size_)),
        bits_(static_cast<int>(format.bits)) {}

  bool has_float16_scales() const {
    for (int64_t index = 0; index < rows_ * blocks_; ++index) {
      const float scale = covering_grid(span_of(block(index)), bits_).scale;
      if (scale != 0 && (scale < kLeastFloat16Scale || scale > kMostFloat16Scale)) return false;
    }
    return true;
  }

  RoundedMatrix round(DType scale_type) {
    const auto allocate = [](const TensorDesc& desc, void*& data) {
      return Tensor::build(desc, [&](void* elements) { data = elements; });
    };
    RoundedMatrix result{allocate({DType::UInt8, {rows_, blocks_, block_bytes()}}, codes_),
                         allocate({scale_type, {rows_, blocks_}}, scales_)};
    if (bits_ < 8) result.zero_points = allocate({DType::UInt8, {rows_, blocks_}}, zero_points_);
    result.error = for_each_row(rows_, 20 * columns_, [&](int64_t row) {
      Energies energies;
      for (int64_t index = row * blocks_; index < (row + 1) * blocks_; ++index)
        round_block(index, scale_type, energies);
      return energies;
    });
    return result;
  }

 private:
  int64_t block_bytes() const { return block_size_ * bits_ / 8; }

  Weights block(int64_t index) const {
    const int64_t column = index % blocks_ * block_size_;
    return weights_.subspan(index / blocks_ * columns_ + column, std::min(block_size_, columns_ - column));
  }

  void round_block(int64_t index, DType scale_type, Energies& energies) const {
    const Weights weights = block(index);
    const Span span = span_of(weights);
    Grid grid = covering_grid(span, bits_);
    if (bits_ < 8 && grid.scale >= kLeastScale) grid = best_grid(weights, span, bits_);
    store_element<double>(scales_, scale_type, index, grid.scale);
    grid.scale = static_cast<float>(load_element<double>(scales_, scale_type, index));
    if (zero_points_ != nullptr)
      static_cast<uint8_t*>(zero_points_)[index] = static_cast<uint8_t>(grid.zero_point);

    const float inverse = grid.scale < kLeastScale ? 0 : 1 / grid.scale;
    const auto top = static_cast<float>((1 << bits_) - 1);
    uint8_t* codes = static_cast<uint8_t*>(codes_) + index * block_bytes();
    std::fill_n(codes, block_bytes(), 0);
    for (size_t at = 0; at < weights.size(); ++at) {
      const float code =
          std::min(std::max(nearest_integer(weights[at] * inverse) + grid.zero_point, 0.0F), top);
      codes[at * bits_ / 8] |= static_cast<int>(code) << at * bits_ % 8;
      energies.add(weights[at], (code - grid.zero_point) * grid.scale);
    }
  }

  Weights weights_;
  int64_t rows_, columns_, block_size_, blocks_;
  int bits_;
  void *codes_ = nullptr, *scales_ = nullptr, *zero_points_ = nullptr;
};

// Which NaN is not.
bool are_within(Weights weights, float limit) {
  return std::ranges::all_of(weights, [&](float weight) { return std::fabs(weight) <= limit; });
}

}  // namespace

std::optional<RoundedMatrix> round_to_blocks(const Tensor& matrix, const schema::BlockQuantizedParam& format,
                                             DType dtype) {
  // A rounded weight may be a little larger.
  if (!are_within(weights_of(matrix), dtype == DType::Float16 ? 0x1p15F : 0x1p126F)) return std::nullopt;
  BlockRounder rounder(matrix, format);
  return rounder.round(rounder.has_float16_scales() ? DType::Float16 : dtype);
}

std::optional<RoundedMatrix> round_to_float16(const Tensor& matrix) {
  constexpr float kLargest = 65504, kSmallestNormal = 0x1p-14F;
  const Weights weights = weights_of(matrix);
  const bool would_vanish = are_within(weights, kSmallestNormal) && !are_within(weights, 0);
  if (would_vanish || !are_within(weights, kLargest)) return std::nullopt;
  const int64_t columns = matrix.shape()[1];
  RoundedMatrix result;
  result.values = Tensor::build({DType::Float16, matrix.shape()}, [&](void* data) {
    result.error = for_each_row(matrix.shape()[0], 10 * columns, [&](int64_t row) {
      Energies energies;
      for (int64_t at = row * columns; at < (row + 1) * columns; ++at) {
        static_cast<Half*>(data)[at] = convert<Half>(weights[at]);
        energies.add(weights[at], static_cast<float>(static_cast<Half*>(data)[at]));
      }
      return energies;
    });
  });
  return result;
}

}  // namespace graven::compiler
