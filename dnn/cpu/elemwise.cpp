// Runs an elementwise program one chunk at a time, so that values between instructions stay in the first
// cache.
#include "dnn/cpu/simd/elemwise.h"

#include "base/elemwise_modes.h"
#include "dnn/cpu/algorithms.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/strided_copy.h"
#include "dnn/geometry.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kChunk = 512;
constexpr int64_t kLongestPeriod = 4 * kChunk;

class ElemwiseProgram final : public Kernel {
 public:
  // Bools are computed on as floats.
  static bool supports(const Problem& problem) {
    const auto is_shift = [](const schema::Instruction& step) {
      return step.mode() == ElemwiseMode::ShiftLeft || step.mode() == ElemwiseMode::ShiftRight;
    };
    return std::ranges::none_of(elemwise_program(problem), is_shift) &&
           std::ranges::all_of(program_dtypes(problem),
                               [](DType dtype) { return dtype == DType::Float32 || dtype == DType::Bool; });
  }

  explicit ElemwiseProgram(const Problem& problem)
      : program_(elemwise_program(problem)),
        count_(problem.outputs[0].count()),
        gives_bool_(problem.outputs[0].dtype == DType::Bool) {
    const int threads = threads_of(problem);
    for (const TensorDesc& desc : problem.inputs) {
      Input& input =
          inputs_.emplace_back(describe(broadcast_indexer(desc.shape, problem.outputs[0].shape), desc.dtype));
      input.buffer =
          workspace_.add<float>(kChunk + (input.period <= kLongestPeriod ? input.period : 0), threads);
    }
    for (const schema::Instruction& step : program_) functions_.push_back(simd::row_function(step.mode()));
    results_ = workspace_.add<float>(std::ssize(program_) * kChunk, threads);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override {
    return inputs_[input].at.is_contiguous() && inputs_[input].is_bool == gives_bool_;
  }

  void run(const Call& call) override {
    const int64_t chunk_cost = kChunk * (1 + std::ssize(program_)) / 4;
    pool_of(call.stream).for_ranges(ceil_div(count_, kChunk), chunk_cost, [&](Range chunks, int thread) {
      const float* values[kMaxProgramValues];
      int64_t held[kMaxProgramValues];
      std::fill_n(held, inputs_.size(), -1);
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        const Range positions{chunk * kChunk, std::min(count_, (chunk + 1) * kChunk)};
        for (size_t i = 0; i < inputs_.size(); ++i)
          values[i] = load(call, i, positions, inputs_[i].buffer.in(call, thread), held[i]);
        execute(call, positions, values, results_.in(call, thread));
      }
    });
  }

 private:
  struct Input {
    Indexer at;
    bool is_bool;
    // Within each span of positions the values repeat with this period, as a per-channel operand's do.
    int64_t span, period;
    WorkspaceLayout::Part<float> buffer;
  };

  static Input describe(const Indexer& at, DType dtype) {
    const int last = at.rank - 1;
    Input input{at, dtype == DType::Bool, at.extents[last], at.strides[last] == 0 ? 1 : at.extents[last]};
    if (at.strides[last] != 0 && last > 0 && at.strides[last - 1] == 0) input.span *= at.extents[last - 1];
    return input;
  }

  // `held` is the span whose repeating values the buffer holds.
  const float* load(const Call& call, size_t index, Range positions, float* buffer, int64_t& held) const {
    const Input& input = inputs_[index];
    if (!input.is_bool && input.at.is_contiguous()) return call.in<float>(index) + positions.begin;
    const int64_t span = positions.begin / input.span;
    if (input.period > kLongestPeriod || positions.end > (span + 1) * input.span) {
      held = -1;
      return fill(call, index, positions, buffer);
    }
    if (std::exchange(held, span) != span) {
      fill(call, index, {span * input.span, span * input.span + std::min(input.span, kChunk + input.period)},
           buffer);
    }
    return buffer + positions.begin % input.period;
  }

  const float* fill(const Call& call, size_t index, Range positions, float* buffer) const {
    if (!inputs_[index].is_bool) {
      gather(call.in<float>(index), inputs_[index].at, positions, buffer);
      return buffer;
    }
    gather(call.in<uint8_t>(index), inputs_[index].at, positions, buffer);
    for (int64_t i = 0; i < positions.size(); ++i) buffer[i] = std::min(buffer[i], 1.0F);
    return buffer;
  }

  void execute(const Call& call, Range positions, const float** values, float* results) const {
    float* result = nullptr;
    for (size_t step = 0; step < program_.size(); ++step) {
      const size_t value = inputs_.size() + step;
      const bool is_output = step + 1 == program_.size() && !gives_bool_;
      result = is_output ? call.out<float>() + positions.begin : results + step * kChunk;
      const float* a = values[program_[step].a()];
      const float* b = values[program_[step].b()];
      const float* c = values[program_[step].c()];
      if (functions_[step] != nullptr) {
        functions_[step](a, b, c, result, positions.size());
      } else {
        const ElemwiseMode mode = program_[step].mode();
        for (int64_t i = 0; i < positions.size(); ++i) result[i] = math::on_floats(mode, a[i], b[i], c[i]);
      }
      values[value] = result;
    }
    if (gives_bool_) std::copy_n(result, positions.size(), call.out<bool>() + positions.begin);
  }

  std::vector<schema::Instruction> program_;
  std::vector<simd::RowFunction> functions_;
  std::vector<Input> inputs_;
  int64_t count_;
  bool gives_bool_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> results_;
};

}  // namespace

Algorithms elemwise_algorithms() {
  return {{"Elemwise", "vector", create_if_supported<ElemwiseProgram>},
          {"FusedElemwise", "vector", create_if_supported<ElemwiseProgram>}};
}

}  // namespace graven::dnn::cpu
