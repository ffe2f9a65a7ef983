#include <algorithm>
#include <cstring>

#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/narrow/family.h"
#include "dnn/cuda/narrow/product.h"
#include "dnn/cuda/stream.h"
#include "dnn/operators.h"
#include "schema/matmul.h"

namespace graven::dnn::cuda {
namespace {

bool takes_codes(const Problem& problem, const BlockGeometry& w) {
  return (w.bits == 4 || w.bits == 8) && w.block_size % Gemv::kGroupCodes == 0 &&
         (!w.has_zero_points || problem.inputs[kZeroPointsInput].dtype == DType::UInt8) &&
         std::all_of(problem.constants.begin() + kCodesInput, problem.constants.end(),
                     [](const Tensor& value) { return static_cast<bool>(value); });
}

// Without matrices or addresses.
std::optional<Gemv> plan_gemv(const Problem& problem) {
  constexpr int64_t kMostRows = 1 << 10, kMostDepth = 1 << 20, kMostChannels = 1 << 28;
  const std::optional<NarrowProduct> product = as_narrow_product(problem);
  if (!product || !problem.is_constant(1)) return std::nullopt;
  const auto& [m, n, k, blocks] = *product;
  const int64_t row_bytes = problem.inputs[1].bytes() / n;
  if (m > kMostRows || row_bytes > kMostDepth || n > kMostChannels || k % kHalvesPerVector != 0 ||
      (blocks && !takes_codes(problem, *blocks)))
    return std::nullopt;

  const DType dtype = problem.outputs[0].dtype,
              multiplied = blocks ? DType::Float16 : problem.inputs[1].dtype;
  const bool is_float16 = multiplied == DType::Float16;
  Gemv g{.format = blocks       ? (blocks->bits == 4 ? WeightFormat::Int4 : WeightFormat::Int8)
                   : is_float16 ? WeightFormat::Float16
                                : WeightFormat::BFloat16,
         .dtype = dtype,
         .m = static_cast<int>(m),
         .k = static_cast<int>(k),
         .row_bytes = static_cast<int>(row_bytes),
         .scale_bytes = !blocks ? 0 : (problem.inputs[kScalesInput].dtype == DType::Float16 ? 2 : 4),
         .pieces = dtype == multiplied ? 1 : (is_float16 ? 2 : 3)};
  g.rows_per_block = std::min(g.m, Gemv::kMostColumns / g.pieces);
  const int most_bytes = device_of(problem).hardware().shared_bytes;
  while (g.rows_per_block > 0 && g.shared_bytes() > most_bytes) --g.rows_per_block;
  return g.rows_per_block > 0 ? std::optional(g) : std::nullopt;
}

// A scale or a zero point for each group of codes, in the order of Gemv::Matrix. A bfloat16 becomes the upper
// half of a float32.
const std::byte* pack_groups(Weights& weights, size_t input, int64_t source_bytes, int64_t element_bytes,
                             const Gemv& g, const BlockGeometry& w) {
  const int64_t groups = g.step_groups(), steps = g.steps();
  const int64_t bytes = round_up(w.rows, Gemv::kTileRows) * steps * groups * element_bytes;
  const auto pack = [&](const void* source, void* packed) {
    std::memset(packed, 0, bytes);
    for (int64_t group = 0, block = 0; block < w.blocks; block = ++group * Gemv::kGroupCodes / w.block_size) {
      const int64_t step = group / groups, in_step = group % groups;
      for (int64_t row = 0; row < w.rows; ++row) {
        const int64_t tile = row / Gemv::kTileRows;
        const int64_t place = (((tile * steps + step) * 8 + row % 8) * groups + in_step) * 2 + row / 8 % 2;
        std::memcpy(static_cast<std::byte*>(packed) + (place + 1) * element_bytes - source_bytes,
                    static_cast<const std::byte*>(source) + (row * w.blocks + block) * source_bytes,
                    source_bytes);
      }
    }
  };
  const std::string layout = fmt::format("gemv groups of {} bits in blocks of {}", w.bits, w.block_size);
  return static_cast<const std::byte*>(weights.pack(input, layout, bytes, pack));
}

class GemvKernel final : public Kernel {
 public:
  GemvKernel(const Gemv& plan, const GemvOperands& operands, const std::vector<TensorDesc>& inputs)
      : g_(plan),
        x_input_(operands.x_input),
        gamma_input_(operands.gamma_input),
        beta_input_(operands.beta_input) {
    g_.x.dtype = inputs[x_input_].dtype;
    g_.norm = operands.norm;
    if (gamma_input_) g_.norm.gamma.dtype = inputs[*gamma_input_].dtype;
    if (beta_input_) g_.norm.beta.dtype = inputs[*beta_input_].dtype;
    g_.is_gated = operands.is_gated;
    for (const auto& [problem, first_input, epilogue] : operands.products) {
      const NarrowProduct product = as_narrow_product(*problem).value();
      Gemv::Matrix& matrix = g_.matrices[g_.matrix_count++];
      matrix.n = static_cast<int>(product.n);
      matrix.epilogue.activation = {epilogue.activation.kind(), epilogue.activation.alpha(),
                                    epilogue.activation.beta()};
      sources_.push_back({first_input, epilogue, product.blocks,
                          product.blocks ? size_of(problem->inputs[kScalesInput].dtype) : 0});
    }
  }

  void prepare(Weights& weights, Stream& /*stream*/) override {
    for (Gemv::Matrix* matrix = g_.matrices;
         const auto& [first_input, epilogue, blocks, scale_bytes] : sources_) {
      if (blocks)
        matrix->scales =
            pack_groups(weights, first_input + kScalesInput, scale_bytes, g_.scale_bytes, g_, *blocks);
      if (blocks && blocks->has_zero_points)
        matrix->zero_points = pack_groups(weights, first_input + kZeroPointsInput, 1, 1, g_, *blocks);
      ++matrix;
    }
  }

  void run(const Call& call) override {
    g_.x.data = call.inputs[x_input_];
    if (gamma_input_) g_.norm.gamma.data = call.inputs[*gamma_input_];
    if (beta_input_) g_.norm.beta.data = call.inputs[*beta_input_];
    for (size_t index = 0; index < sources_.size(); ++index) {
      const FloatEpilogue& epilogue = sources_[index].epilogue;
      const Call own = call.from_input(sources_[index].first_input);
      Gemv::Matrix& matrix = g_.matrices[index];
      matrix.weights = own.in<std::byte>(1);
      if (epilogue.bias_input > 0) matrix.epilogue.bias = own.inputs[epilogue.bias_input];
      if (epilogue.addend_input > 0) matrix.epilogue.z = own.inputs[epilogue.addend_input];
      matrix.y = call.outputs[g_.is_gated ? 0 : index];
    }
    cuda::run(queue_of(call), g_);
  }

 private:
  struct Source {
    size_t first_input;
    FloatEpilogue epilogue;
    std::optional<BlockGeometry> blocks;
    int64_t scale_bytes;
  };

  Gemv g_;
  size_t x_input_;
  std::optional<size_t> gamma_input_, beta_input_;
  std::vector<Source> sources_;  // By matrix.
};

KernelPtr alone(const Problem& problem) {
  const std::optional<FloatEpilogue> epilogue = gemv_epilogue(problem);
  return epilogue ? make_gemv({.products = {{&problem, 0, *epilogue}}}, problem.inputs) : nullptr;
}

}  // namespace

std::optional<FloatEpilogue> gemv_epilogue(const Problem& product) {
  if (!plan_gemv(product)) return std::nullopt;
  if (product.is<op::BlockQuantizedMatMul>()) return FloatEpilogue();
  FloatEpilogue epilogue{.activation = product.param.as<schema::MatMulParam>().activation};
  if (product.inputs.size() == 2) return epilogue;
  const TensorDesc &bias = product.inputs[2], &y = product.outputs[0];
  const bool has_z = product.inputs.size() > 3;
  if (bias.rank() > 0 && bias.shape.back() == y.shape.back() && bias.count() == y.shape.back())
    return FloatEpilogue{2, has_z ? 3 : 0, epilogue.activation};
  epilogue.addend_input = 2;
  return !has_z && bias.count() == y.count() ? std::optional(epilogue) : std::nullopt;
}

int64_t gemv_rows_at_once(const Problem& product) {
  return plan_gemv(product).value().rows_per_block;
}

KernelPtr make_gemv(const GemvOperands& operands, const std::vector<TensorDesc>& inputs) {
  const auto kind_of = [](const GemvOperands::Product& product) {
    const Gemv g = plan_gemv(*product.problem).value();
    const std::optional<BlockGeometry> blocks = as_narrow_product(*product.problem)->blocks;
    return std::tuple(g.format, g.row_bytes, g.scale_bytes, blocks && blocks->has_zero_points);
  };
  const std::vector<GemvOperands::Product>& products = operands.products;
  if (std::ranges::count(products, kind_of(products[0]), kind_of) < std::ssize(products)) return nullptr;
  return std::make_unique<GemvKernel>(plan_gemv(*products[0].problem).value(), operands, inputs);
}

Algorithms gemv_algorithms() {
  return for_operators({op::MatMul::name, op::NarrowMatMul::name, op::BlockQuantizedMatMul::name},
                       {{.name = "gemv", .create = alone}});
}

}  // namespace graven::dnn::cuda
