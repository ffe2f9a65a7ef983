// The portable steps of a recurrence, in either direction, with their GEMMs on the GEMM.
#include <map>

#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/gemm/select.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/portable.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/support.h"
#include "dnn/portable/host.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

using portable::StateGemm;

template <class T>
class RecurrenceSteps final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.outputs[0].dtype == dtype_of<T>(); }

  explicit RecurrenceSteps(const Problem& problem)
      : list_(portable::launches_for(problem)), operands_(portable::describe_operands(problem)) {
    workspace_.add<std::byte>(list_.workspace_bytes);
    for (const portable::Launch& launch : list_.launches) {
      const auto* gemm_step = std::get_if<StateGemm>(&launch.functor);
      if (gemm_step != nullptr && !factors_.contains(gemm_step->first_weight))
        factors_.emplace(gemm_step->first_weight, factor_of(problem, *gemm_step));
    }
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    for (auto& [first, factor] : factors_) factor.weights.prepare(weights, stream);
  }

  void run(const Call& call) override {
    portable::bind(operands_, call);
    for (auto& [first, factor] : factors_) factor.packed = factor.weights.template get<T>(call);
    for (const portable::Launch& launch : list_.launches) {
      const auto* gemm_step = std::get_if<StateGemm>(&launch.functor);
      gemm_step != nullptr ? multiply(call, *gemm_step)
                           : launch_on_pool(launch, operands_, std::is_same_v<T, double>, call.stream);
    }
  }

 private:
  // A part of the weights that every step multiplies by.
  struct Factor {
    BasicGemm<T> gemm;
    PackedOperand weights;
    const T* packed = nullptr;
  };

  Factor factor_of(const Problem& problem, const StateGemm& p) {
    const GemmShape shape{p.m, p.n, p.k};
    const BasicGemm<T> gemm(shape, threads_of(problem), select_micro_kernel(shape, profile_of(problem)));
    const auto pack = [gemm, p](const T* w, int64_t panel, T* packed) {
      gemm.pack_panel(w + p.first_weight, {p.k_stride, p.n_stride}, panel,
                      packed + panel * gemm.panel_size());
    };
    const std::string layout =
        fmt::format("state panels {} {} {} {} {}", gemm.panel_width(), p.first_weight, p.n, p.k, p.n_stride);
    return {gemm,
            {problem, StateGemm::kWeights, layout, gemm.packed_size(), gemm.panel_count(), pack, workspace_}};
  }

  void multiply(const Call& call, const StateGemm& p) const {
    const Factor& factor = factors_.at(p.first_weight);
    T* rows = static_cast<T*>(call.workspace);
    pool_of(call.stream).for_each(factor.gemm.task_count(), [&](int64_t task, int) {
      factor.gemm.run(task, {.a = rows + factor.gemm.rows_of(task).begin * p.row_stride + p.from,
                             .a_stride = p.row_stride,
                             .k = p.k,
                             .b = factor.packed,
                             .out = rows + p.to,
                             .out_stride = p.row_stride});
    });
  }

  portable::LaunchList list_;
  portable::Operands operands_;
  WorkspaceLayout workspace_;
  std::map<int64_t, Factor> factors_;  // By first weight.
};

}  // namespace

Algorithms recurrence_step_algorithms() {
  return {{"Recurrence", "gemm_steps", create_on_floats<RecurrenceSteps>},
          {"RecurrenceBackward", "gemm_steps", create_on_floats<RecurrenceSteps>}};
}

}  // namespace graven::dnn::cpu
