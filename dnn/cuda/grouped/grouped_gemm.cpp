#include <algorithm>

#include "dnn/block_quantized_geometry.h"
#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/grouped/family.h"
#include "dnn/cuda/grouped/plan.h"
#include "dnn/cuda/stream.h"
#include "schema/grouped_matmul.h"

namespace graven::dnn::cuda {
namespace {

constexpr std::string_view kOfFloats = "GroupedMatMul", kOfCodes = op::BlockQuantizedGroupedMatMul::name;
constexpr int kNoTiles = 0;

bool needs_transposing(const Problem& problem) {
  return problem.op == kOfFloats && !problem.param.as<schema::GroupedMatMulParam>().transpose_b;
}

class GroupedKernel final : public Kernel {
 public:
  GroupedKernel(const Problem& problem, const GroupedGemm& plan, int tile_rows)
      : g_(plan),
        tile_rows_(tile_rows),
        selected_input_(problem.inputs.size() - 1),
        is_quantized_(problem.op == kOfCodes),
        is_packed_(needs_transposing(problem)) {}

  int64_t workspace_bytes() const override { return tile_rows_ == kNoTiles ? 0 : g_.workspace_bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    stream_of(stream).expect_faults();
    if (!is_packed_) return;
    g_.floats = weights.pack(
        1, fmt::format("transposed matrices of {}x{}", g_.k, g_.n),
        size_of(g_.dtype) * g_.groups * g_.n * g_.k, [&](const void* source, void* packed) {
          g_.dtype == DType::Float32 ? transpose<float>(source, packed) : transpose<uint16_t>(source, packed);
        });
  }

  void run(const Call& call) override {
    g_.x = call.inputs[0];
    g_.selected.data = const_cast<void*>(call.inputs[selected_input_]);
    g_.y = call.outputs[0];
    if (is_quantized_) {
      g_.quantized.codes = call.in<uint8_t>(kCodesInput);
      g_.quantized.scales.data = call.inputs[kScalesInput];
      if (g_.quantized.geometry.has_zero_points)
        g_.quantized.zero_points.data = call.inputs[kZeroPointsInput];
    } else if (!is_packed_) {
      g_.floats = call.inputs[1];
    }
    tile_rows_ == kNoTiles ? multiply_each(queue_of(call), g_)
                           : multiply_tiles(queue_of(call), g_, tile_rows_, call.workspace);
  }

 private:
  // A few rows of the source at a time, which stay in the cache.
  template <class T>
  void transpose(const void* source, void* packed) const {
    const int64_t n = g_.n, k = g_.k;
    for (int64_t first = 0; first < g_.groups * k; first += kHalvesPerVector) {
      const T* const from = static_cast<const T*>(source) + first * n;
      T* const to = static_cast<T*>(packed) + first / k * n * k + first % k;
      for (int64_t column = 0; column < n; ++column) {
        for (int64_t row = 0; row < kHalvesPerVector; ++row) to[column * k + row] = from[row * n + column];
      }
    }
  }

  GroupedGemm g_;
  int tile_rows_;
  size_t selected_input_;
  bool is_quantized_, is_packed_;
};

template <int kTileRows>
KernelPtr create(const Problem& problem) {
  const std::optional<GroupedGemm> plan = plan_grouped_gemm(problem);
  return plan ? std::make_unique<GroupedKernel>(problem, *plan, kTileRows) : nullptr;
}

}  // namespace

std::optional<GroupedGemm> plan_grouped_gemm(const Problem& problem) {
  constexpr int64_t kLimit = 1 << 30;  // Rows, columns and blocks are counted in ints.
  if (problem.op != kOfFloats && problem.op != kOfCodes) return std::nullopt;
  const TensorDesc &w = problem.inputs[1], &selected = problem.inputs.back(), &y = problem.outputs[0];
  if (!is_usual_float(y.dtype) || has_empty_input(problem) ||
      (needs_transposing(problem) && !problem.is_constant(1)))
    return std::nullopt;
  const int64_t n = y.shape[2], k = problem.inputs[0].shape[1];
  const int64_t groups = problem.op == kOfCodes ? w.shape[0] / n : w.shape[0];
  if (k % kHalvesPerVector != 0 ||
      std::max({k, groups * n, selected.count(), y.count() / GroupedGemm::kLeastTileRows}) >= kLimit)
    return std::nullopt;

  GroupedGemm g{.dtype = y.dtype,
                .selections = static_cast<int>(selected.count()),
                .selections_per_row = static_cast<int>(y.shape[1]),
                .groups = static_cast<int>(groups),
                .n = static_cast<int>(n),
                .k = static_cast<int>(k),
                .selected = {.dtype = selected.dtype}};
  if (problem.op == kOfCodes) {
    g.quantized.geometry = block_geometry(problem);
    g.quantized.scales.dtype = problem.inputs[kScalesInput].dtype;
    g.quantized.zero_points.dtype = problem.inputs[kZeroPointsInput].dtype;
  }
  return g;
}

Algorithms grouped_gemm_algorithms() {
  return for_operators({kOfFloats, kOfCodes}, {{.name = "grouped_64", .create = create<64>},
                                               {.name = "grouped_128", .create = create<128>},
                                               {.name = "grouped_gemv", .create = create<kNoTiles>}});
}

}  // namespace graven::dnn::cuda
