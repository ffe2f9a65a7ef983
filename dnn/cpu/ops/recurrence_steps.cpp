// The portable steps of a recurrence, in either direction, with their matrix products on the GEMM.
#include <map>

#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/packed_operand.h"
#include "dnn/cpu/table.h"
#include "dnn/portable/host.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

using portable::StateProduct;

template <class T>
class RecurrenceSteps final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.outputs[0].dtype == dtype_of<T>(); }

  explicit RecurrenceSteps(const Problem& problem)
      : recipe_(portable::recipe_for(problem)), operands_(portable::describe_operands(problem)) {
    workspace_.add<std::byte>(recipe_.workspace_bytes);
    for (const portable::Pass& pass : recipe_.passes) {
      const auto* product = std::get_if<StateProduct>(&pass.functor);
      if (product != nullptr && !factors_.contains(product->first_weight))
        factors_.emplace(product->first_weight, factor_of(problem, *product));
    }
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    for (auto& [first, factor] : factors_) factor.weights.prepare(weights, stream);
  }

  void run(const Call& call) override {
    portable::bind(operands_, call);
    for (auto& [first, factor] : factors_) factor.packed = factor.weights.template get<T>(call);
    for (const portable::Pass& pass : recipe_.passes) {
      const auto* product = std::get_if<StateProduct>(&pass.functor);
      product != nullptr ? multiply(call, *product)
                         : portable::run_pass(pass, operands_, std::is_same_v<T, double>, call.stream);
    }
  }

 private:
  // A part of the weights that every step multiplies by.
  struct Factor {
    BasicGemm<T> gemm;
    PackedOperand weights;
    const T* packed = nullptr;
  };

  Factor factor_of(const Problem& problem, const StateProduct& p) {
    const BasicGemm<T> gemm(p.rows, p.columns, p.depth, threads_of(problem));
    const auto pack = [gemm, p](const T* w, int64_t panel, T* packed) {
      gemm.pack_panel(w + p.first_weight, {p.depth_stride, p.column_stride}, panel,
                      packed + panel * gemm.panel_size());
    };
    const std::string layout = fmt::format("state panels {} {} {} {} {}", gemm.panel_width(), p.first_weight,
                                           p.columns, p.depth, p.column_stride);
    return {
        gemm,
        {problem, StateProduct::kWeights, layout, gemm.packed_size(), gemm.panel_count(), pack, workspace_}};
  }

  void multiply(const Call& call, const StateProduct& p) const {
    const Factor& factor = factors_.at(p.first_weight);
    T* rows = static_cast<T*>(call.workspace);
    pool_of(call.stream).for_each(factor.gemm.task_count(), [&](int64_t task, int) {
      factor.gemm.run(task, {.a = rows + factor.gemm.rows_of(task).begin * p.row_stride + p.from,
                             .a_stride = p.row_stride,
                             .depth = p.depth,
                             .b = factor.packed,
                             .out = rows + p.to,
                             .out_stride = p.row_stride});
    });
  }

  portable::Recipe recipe_;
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
