// Each step multiplies the hidden state by the packed weights, then updates it a sample at a time.
#include "schema/recurrence.h"

#include <algorithm>

#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/gemm/select.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/simd/elemwise.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

using enum schema::RecurrentCell;

enum Input { Gates, StateWeights, State, Lengths, Extra };

void activate(const simd::Activation& activation, float* values, int64_t count) {
  if (activation.function != nullptr) return activation.finish(values, count);
  for (int64_t i = 0; i < count; ++i) values[i] = std::clamp(values[i], activation.low, activation.high);
}

Gemm gemm_for(const GemmShape& shape, const Problem& problem) {
  return {shape, threads_of(problem), select_micro_kernel(shape, profile_of(problem))};
}

class PackedRecurrence final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const auto& param = problem.param.as<schema::RecurrenceParam>();
    const bool has_peepholes = param.cell == Lstm && problem.inputs.size() > Extra;
    return problem.inputs[Gates].dtype == DType::Float32 && param.clip == 0 && !param.couple_forget &&
           !has_peepholes;
  }

  explicit PackedRecurrence(const Problem& problem)
      : param_(problem.param.as<schema::RecurrenceParam>()),
        steps_(problem.outputs[0].shape[0]),
        batch_(problem.outputs[0].shape[1]),
        size_(problem.outputs[0].shape[2]),
        columns_(problem.inputs[Gates].shape[2]),
        length_type_(problem.inputs[Lengths].dtype),
        has_bias_(problem.inputs.size() > Extra),
        main_(gemm_for({batch_, is_gru() ? 2 * size_ : columns_, size_}, problem)),
        proposal_(gemm_for({batch_, size_, size_}, problem)),
        gate_(simd::make_activation(param_.gate)),
        candidate_(simd::make_activation(param_.candidate)),
        output_(simd::make_activation(param_.output)) {
    const int64_t panels = main_.panel_count() + (is_gru() ? proposal_.panel_count() : 0);
    const auto pack = [this](const float* w, int64_t panel, float* packed) {
      if (panel < main_.panel_count())
        return main_.pack_panel(w, {1, size_}, panel, packed + main_.panel_offset(panel));
      panel -= main_.panel_count();
      proposal_.pack_panel(w + 2 * size_ * size_, {1, size_}, panel,
                           packed + main_.packed_size() + proposal_.panel_offset(panel));
    };
    weights_ = {problem,
                StateWeights,
                fmt::format("gate panels {} {}", main_.panel_width(), size_),
                main_.packed_size() + (is_gru() ? proposal_.packed_size() : 0),
                panels,
                pack,
                workspace_};
    sums_ = workspace_.add<float>(batch_ * columns_);
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  void prepare(Weights& weights, Stream& stream) override { weights_.prepare(weights, stream); }

  // The state lives in output 1.
  void run(const Call& call) override {
    for (int64_t sample = 0; sample < batch_; ++sample) {
      const int64_t length = length_of(call, sample);
      if (length < 0 || length > steps_) portable::refuse_index(length, steps_ + 1);
    }
    std::copy_n(call.in<float>(State), (param_.cell == Lstm ? 2 : 1) * batch_ * size_, call.out<float>(1));
    const float* w = weights_.get(call);
    for (int64_t count = 0; count < steps_; ++count) {
      const int64_t step = param_.reverse ? steps_ - 1 - count : count;
      const int64_t units = batch_ * size_;
      advance(call, w, step);
      if (param_.cell == Lstm)
        std::copy_n(call.out<float>(1) + units, units, call.out<float>(2) + step * units);
    }
  }

 private:
  bool is_gru() const { return param_.cell == Gru || param_.cell == GruResetAfter; }
  int64_t length_of(const Call& call, int64_t sample) const {
    return load_element<int64_t>(call.inputs[Lengths], length_type_, sample);
  }

  void multiply(const Call& call, const Gemm& gemm, simd::GemmBlock block) const {
    block.a_stride = block.k = size_;
    block.out_stride = columns_;
    pool_of(call.stream).for_each(gemm.task_count(), [&](int64_t task, int) {
      simd::GemmBlock part = block;
      part.a += gemm.rows_of(task).begin * size_;
      gemm.run(task, part);
    });
  }

  template <class Update>
  void for_each_sample(const Call& call, Update update) const {
    pool_of(call.stream).for_ranges(batch_, 4 * columns_, [&](Range samples, int) {
      for (int64_t sample = samples.begin; sample < samples.end; ++sample)
        update(sample, sums_.in(call) + sample * columns_, call.out<float>(1) + sample * size_);
    });
  }

  void advance(const Call& call, const float* w, int64_t step) const {
    const float* given = call.in<float>(Gates) + step * batch_ * columns_;
    float* y = call.out<float>() + step * batch_ * size_;
    multiply(call, main_, {.a = call.out<float>(1), .b = w, .out = sums_.in(call), .addend = given});
    simd::GemmBlock proposal{
        .a = call.out<float>(1), .b = w + main_.packed_size(), .out = sums_.in(call) + 2 * size_};
    if (param_.cell == Gru) {
      // Until the step ends, its part of y holds the reset state.
      for_each_sample(call, [&](int64_t sample, float* sums, const float* hidden) {
        activate(gate_, sums, 2 * size_);
        times_(sums + size_, hidden, nullptr, y + sample * size_, size_);
      });
      proposal.a = y;
      proposal.addend = given + 2 * size_;
    }
    if (has_bias_) proposal.bias = call.in<float>(Extra);
    if (is_gru()) multiply(call, proposal_, proposal);

    for_each_sample(call, [&](int64_t sample, float* sums, float* hidden) {
      if (step >= length_of(call, sample)) {
        std::fill_n(y + sample * size_, size_, 0.0F);
        return;
      }
      if (param_.cell == Simple) {
        activate(candidate_, sums, size_);
        std::copy_n(sums, size_, hidden);
      } else {
        is_gru() ? update_gru(given + sample * columns_, sums, hidden) : update_lstm(sums, hidden);
      }
      std::copy_n(hidden, size_, y + sample * size_);
    });
  }

  void update_gru(const float* given, float* sums, float* hidden) const {
    float* proposed = sums + 2 * size_;
    if (param_.cell == GruResetAfter) {
      activate(gate_, sums, 2 * size_);
      times_(sums + size_, proposed, nullptr, proposed, size_);
      plus_(given + 2 * size_, proposed, nullptr, proposed, size_);
    }
    activate(candidate_, proposed, size_);
    for (int64_t z = 0; z < size_; ++z) hidden[z] = (1 - sums[z]) * proposed[z] + sums[z] * hidden[z];
  }

  void update_lstm(float* sums, float* hidden) const {
    float* memory = hidden + batch_ * size_;
    float* proposed = sums + 3 * size_;
    activate(gate_, sums, 3 * size_);
    activate(candidate_, proposed, size_);
    times_(sums, proposed, nullptr, proposed, size_);
    times_(sums + 2 * size_, memory, nullptr, memory, size_);
    plus_(memory, proposed, nullptr, memory, size_);
    std::copy_n(memory, size_, hidden);
    activate(output_, hidden, size_);
    times_(sums + size_, hidden, nullptr, hidden, size_);
  }

  schema::RecurrenceParam param_;
  int64_t steps_, batch_, size_, columns_;
  DType length_type_;
  bool has_bias_;
  Gemm main_;
  Gemm proposal_;  // A GRU's candidate is a GEMM of its own.
  simd::Activation gate_, candidate_, output_;
  simd::RowFunction times_ = simd::row_function(schema::ElemwiseMode::Multiply);
  simd::RowFunction plus_ = simd::row_function(schema::ElemwiseMode::Add);
  WorkspaceLayout workspace_;
  PackedOperand weights_;
  WorkspaceLayout::Part<float> sums_;
};

}  // namespace

Algorithms recurrence_algorithms() {
  return {{"Recurrence", "gemm", create_if_supported<PackedRecurrence>}};
}

}  // namespace graven::dnn::cpu
