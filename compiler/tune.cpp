#include "compiler/tune.h"

#include "compiler/stand_ins.h"
#include "graph/rewriter.h"
#include "loader/open.h"
#include "runtime/context.h"

namespace graven::compiler {
namespace {

// What a node demands, that it be reproducible or keep to a workspace limit, stays.
serialization::ModelFile with_strategy(serialization::ModelFile file, Strategy strategy) {
  const auto set_strategy = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (!runtime::computes(node)) return {};
    NodeSpec spec = static_cast<const NodeSpec&>(node);
    spec.inputs = inputs;
    spec.origin.policy.strategy = strategy | (node.origin.policy.strategy & Strategy::Reproducible);
    return rewriter.graph().add(std::move(spec)).outputs();
  };
  file.graph = rewrite_with_bodies(*file.graph, set_strategy);
  return file;
}

void plan_all(const runtime::ModelPtr& model, const Tensors& inputs, const runtime::Progress& progress = {}) {
  runtime::Context context(model, progress);
  stand_in_for_kept_states(context);
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
  // Only a run reaches the stages whose shapes depend on data.
  model->schedule().stages().size() > 1 ? context.run() : context.prepare();
}

}  // namespace

Tuner::Tuner(serialization::ModelFile file, const dnn::DeviceOptions& device)
    : file_(std::move(file)),
      device_(device),
      model_(open_model(with_strategy(file_, Strategy::Profile | Strategy::Optimized), device)) {}

void Tuner::time(const Tensors& inputs, const runtime::Progress& progress) const {
  plan_all(model_, inputs, progress);
}

serialization::ModelFile Tuner::result(const Tensors& inputs) const {
  serialization::ModelFile tuned = with_strategy(file_, Strategy::Heuristic | Strategy::Profile);
  store_tuning(*model_, tuned);
  if (!model_->device().is_host()) return tuned;
  // A fresh model packs exactly what loading the tuned file will ask for.
  const runtime::ModelPtr fresh = open_model(tuned, device_);
  plan_all(fresh, inputs);
  store_packed_weights(*fresh, tuned);
  return tuned;
}

}  // namespace graven::compiler
