// cuBLAS is column-major, so it computes the transpose of our result: y' = b' a'.
#include "dnn/cuda/libraries/cublas.h"

#include <bit>
#include <numeric>

#include "base/log.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/libraries/family.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

constexpr int64_t kWorkspaceLimit = 32 << 20, kWorkspaceAlignment = 256;

void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed while {}: {}", action, cublasLtGetStatusString(status));
}

// Owns the object that `create` writes to its first argument.
template <class Object, class Create, class... Args>
std::shared_ptr<Object> make(cublasStatus_t (*destroy)(Object*), Create create, Args... args) {
  Object* object = nullptr;
  check(create(&object, args...), "creating an object");
  return {object, [destroy, ordinal = current_device()](Object* made) {
            const DeviceScope scope(ordinal, std::nothrow);
            if (destroy(made) != CUBLAS_STATUS_SUCCESS)
              log::warning("cuBLAS failed while releasing an object");
          }};
}

template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Object*, Attribute, const void*, size_t),
         const std::shared_ptr<Object>& object, Attribute attribute, const Value& value) {
  check(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(Value)),
        "setting an attribute");
}

cudaDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

class CublasGemm final : public Kernel {
 public:
  CublasGemm(const Problem& problem, const MatMulGeometry& g)
      : device_(device_of(problem)), dtype_(problem.outputs[0].dtype), plan_(problem) {
    const bool is_double = dtype_ == DType::Float64;
    const bool in_tf32 = dtype_ == DType::Float32 && device_.allows_tf32();
    gemm_ = make(cublasLtMatmulDescDestroy, cublasLtMatmulDescCreate,
                 is_double ? CUBLAS_COMPUTE_64F
                 : in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                           : CUBLAS_COMPUTE_32F,
                 is_double ? CUDA_R_64F : CUDA_R_32F);
    const bool a_is_transposed = g.a.column != 1 || g.a.row != g.k;
    const bool b_is_transposed = g.b.column != 1 || g.b.row != g.n;
    set_gemm(CUBLASLT_MATMUL_DESC_TRANSA, b_is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_gemm(CUBLASLT_MATMUL_DESC_TRANSB, a_is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    a_ = layout(g.batch, g.m, g.k, a_is_transposed, g.a_matrix.strides[0]);
    b_ = layout(g.batch, g.k, g.n, b_is_transposed, g.b_matrix.strides[0]);
    y_ = layout(g.batch, g.m, g.n, false, 1);
    // Its ReLU does not promise to pass NaN on, and its GELU is the tanh form.
    fuses_bias_ = plan_.has_bias() && plan_.is_per_channel() && !is_double;
    fuses_activation_ =
        fuses_bias_ && is_narrow_float(dtype_) && plan_.activation().kind == schema::ActivationKind::GeluTanh;
    if (fuses_bias_)
      set_gemm(CUBLASLT_MATMUL_DESC_EPILOGUE,
               fuses_activation_ ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
  }

  // The algorithm at this place in the library's ranking, if there are that many.
  Cublas::Algorithm ranked(const MatMulGeometry& g, int rank) {
    return device_.cublas().remembered(question(g, rank), [&] { return search(rank); });
  }

  // Takes that algorithm, from the ranking for the next round M if it suits this one too. A search takes as
  // long as several layers, and a new length should not have to wait for it.
  bool choose(const Problem& problem, const MatMulGeometry& g, int rank) {
    MatMulGeometry round = g;
    if (g.batch == 1 && g.a.column == 1 && g.a.row == g.k) round.m = rounded_rows(g.m);
    const Cublas::Algorithm algorithm = device_.cublas().remembered(question(g, rank), [&] {
      const Cublas::Algorithm neighbours =
          round.m == g.m ? std::nullopt : CublasGemm(problem, round).ranked(round, rank);
      const Cublas::Algorithm own = neighbours ? checked(*neighbours) : std::nullopt;
      return own ? own : search(rank);
    });
    if (algorithm) chosen_ = *algorithm;
    return algorithm.has_value();
  }

  int64_t workspace_bytes() const override {
    return chosen_.workspaceSize == 0 ? 0 : static_cast<int64_t>(chosen_.workspaceSize) + kWorkspaceAlignment;
  }
  bool may_overwrite(size_t input) const override { return input == 3; }

  void run(const Call& call) override {
    const Epilogue epilogue = plan_.whole(call);
    if (fuses_bias_) set_gemm(CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias);
    const auto factor = [&](bool is_one) -> const void* {
      static constexpr float kFloats[] = {0, 1};
      static constexpr double kDoubles[] = {0, 1};
      return dtype_ == DType::Float64 ? static_cast<const void*>(&kDoubles[is_one ? 1 : 0])
                                      : &kFloats[is_one ? 1 : 0];
    };
    void* y = call.outputs[0];
    void* workspace = static_cast<std::byte*>(call.workspace) +
                      -reinterpret_cast<uintptr_t>(call.workspace) % kWorkspaceAlignment;
    check(cublasLtMatmul(device_.cublas().handle(), gemm_.get(), factor(true), call.inputs[1], b_.get(),
                         call.inputs[0], a_.get(), factor(plan_.has_z()), plan_.has_z() ? epilogue.z : y,
                         y_.get(), y, y_.get(), &chosen_.algo, workspace, chosen_.workspaceSize,
                         queue_of(call).stream),
          "multiplying");
    plan_.apply(call, {fuses_bias_ ? nullptr : epilogue.bias, nullptr,
                       fuses_activation_ ? Activation() : epilogue.activation});
  }

 private:
  using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

  // In steps that no tile is smaller than, and of at most a sixteenth.
  static int64_t rounded_rows(int64_t m) {
    constexpr int64_t kLeastStep = 32;
    const auto sixteenth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(m)) / 16);
    const int64_t round = round_up(m, std::max(kLeastStep, sixteenth));
    return m < kLeastStep || round > INT32_MAX ? m : round;
  }

  Cublas::Question question(const MatMulGeometry& g, int rank) const {
    const int flags = (fuses_bias_ ? 1 : 0) + (fuses_activation_ ? 2 : 0) + (g.a.column == 1 ? 4 : 0) +
                      (g.b.column == 1 ? 8 : 0);
    return {static_cast<int64_t>(dtype_), g.batch, g.m, g.n, g.k, g.a.row, g.b.row, g.a_matrix.strides[0],
            g.b_matrix.strides[0],        flags,   rank};
  }

  // With the workspace that it needs here.
  Cublas::Algorithm checked(cublasLtMatmulHeuristicResult_t candidate) {
    const DeviceScope scope(device_.ordinal());
    if (fuses_bias_) set_gemm(CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{kVectorBytes});
    cublasLtMatmulHeuristicResult_t outcome{};
    const cublasStatus_t status =
        cublasLtMatmulAlgoCheck(device_.cublas().handle(), gemm_.get(), b_.get(), a_.get(), y_.get(),
                                y_.get(), &candidate.algo, &outcome);
    if (status != CUBLAS_STATUS_SUCCESS || outcome.workspaceSize > kWorkspaceLimit) return std::nullopt;
    candidate.workspaceSize = outcome.workspaceSize;
    return candidate;
  }

  Cublas::Algorithm search(int rank) {
    const DeviceScope scope(device_.ordinal());
    const auto preference = make(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreferenceCreate);
    const auto prefer = [&](auto attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceLimit});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(operand, static_cast<uint32_t>(alignment_));
    }
    // The search reads the bias's alignment off its address, and nothing behind it.
    if (fuses_bias_) set_gemm(CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{kVectorBytes});
    std::vector<cublasLtMatmulHeuristicResult_t> ranking(rank + 1);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(device_.cublas().handle(), gemm_.get(), b_.get(), a_.get(), y_.get(),
                                       y_.get(), preference.get(), rank + 1, ranking.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "ranking its algorithms");
    if (found <= rank || ranking.back().state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    return ranking.back();
  }

  void set_gemm(cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    set(cublasLtMatmulDescSetAttribute, gemm_, attribute, value);
  }

  Layout layout(int64_t batch, int64_t rows, int64_t columns, bool is_transposed, int64_t matrix_stride) {
    if (is_transposed) std::swap(rows, columns);
    Layout result = make(cublasLtMatrixLayoutDestroy, cublasLtMatrixLayoutCreate, type_of(dtype_), columns,
                         rows, columns);
    if (batch == 1) return result;
    set(cublasLtMatrixLayoutSetAttribute, result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(batch));
    set(cublasLtMatrixLayoutSetAttribute, result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrix_stride * rows * columns);
    alignment_ = std::gcd(alignment_, rows * columns * size_of(dtype_));
    return result;
  }

  const CudaDevice& device_;
  DType dtype_;
  EpiloguePlan plan_;
  bool fuses_bias_ = false, fuses_activation_ = false;
  int64_t alignment_ = kVectorBytes;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> gemm_;
  Layout a_, b_, y_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

KernelPtr ranked(const Problem& problem, int rank) {
  const std::optional<MatMulGeometry> g = as_gemm(problem);
  if (!g || !is_float(problem.outputs[0].dtype) || has_empty_input(problem) || g->a_matrix.rank > 1 ||
      g->b_matrix.rank > 1 || std::max({g->batch, g->m, g->n, g->k}) > INT32_MAX) {
    return nullptr;
  }
  auto kernel = std::make_unique<CublasGemm>(problem, *g);
  return kernel->choose(problem, *g, rank) ? std::move(kernel) : nullptr;
}

template <int kRank>
KernelPtr create(const Problem& problem) {
  const std::optional<MatMulGeometry> g = as_gemm(problem);
  return g && !is_tiny(*g) ? ranked(problem, kRank) : nullptr;
}

}  // namespace

cublasLtHandle_t Cublas::handle() {
  const std::lock_guard lock(mutex_);
  if (!handle_) handle_ = make(cublasLtDestroy, cublasLtCreate);
  return handle_.get();
}

Cublas::Algorithm Cublas::remembered(const Question& question, FunctionRef<Algorithm()> search) {
  constexpr size_t kMostAnswers = 1 << 14;
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = answers_.find(question); known != answers_.end()) return known->second;
  }
  const Algorithm answer = search();
  const std::lock_guard lock(mutex_);
  if (answers_.size() == kMostAnswers) answers_.clear();
  answers_[question] = answer;
  return answer;
}

KernelPtr cublas_gemm(const Problem& problem) {
  return ranked(problem, 0);
}

Algorithms cublas_algorithms() {
  return for_operators({"MatMul", "Convolution", "ConvBias"}, {{.name = "cublas", .create = create<0>},
                                                               {.name = "cublas_2", .create = create<1>},
                                                               {.name = "cublas_3", .create = create<2>},
                                                               {.name = "cublas_4", .create = create<3>}});
}

}  // namespace graven::dnn::cuda
