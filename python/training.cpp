#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "base/protected_inputs.h"
#include "compiler/compile.h"
#include "python/bindings.h"
#include "serialization/model_file.h"
#include "training/freeze.h"
#include "training/schedules.h"
#include "training/step.h"

namespace graven::python {
namespace {

template <class Optimizer>
void descend_by_adam(const Vars& parameters, const Vars& gradients, Var rate, double beta1, double beta2,
                     double epsilon, double weight_decay) {
  training::descend({parameters, gradients}, Optimizer{rate, beta1, beta2, epsilon, weight_decay});
}

template <auto kSchedule>
Var scheduled(Graph& graph, double peak, int64_t steps, int64_t warmup, double last) {
  return kSchedule(graph, {peak, steps, warmup, last});
}

Var cross_entropy(Var logits, Var labels, std::optional<int64_t> ignored_label, double label_smoothing) {
  return training::cross_entropy(logits, labels, {ignored_label, label_smoothing});
}

void freeze(const nb::bytes& file, size_t entry, const std::vector<nb::bytes>& files_read,
            const nb::bytes& output, const std::vector<std::string>& outputs, const std::string& precision) {
  const ProtectedInputs inputs(to_texts(files_read));
  const serialization::ModelFile step =
      serialization::load(Bytes(static_cast<const std::byte*>(file.data()), file.size()));
  compiler::compile(training::freeze(*step.entry_points().at(entry).graph, outputs), output.c_str(),
                    {.precision = precision, .metadata = step.metadata});
}

}  // namespace

void bind_training(nb::module_& module) {
  module.def("cross_entropy", cross_entropy, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("binary_cross_entropy", training::binary_cross_entropy);
  module.def("mean_squared_error", training::mean_squared_error);
  module.def("dropout", training::dropout);
  module.def("batch_norm", training::batch_norm);

  module.def("gradients_of", [](Var loss, const Vars& parameters) {
    return training::gradients_of(loss, parameters).values;
  });
  module.def("norm_of", [](const Vars& gradients) { return training::norm_of({{}, gradients}); });
  module.def("clip_by_norm", [](const Vars& gradients, double max_norm) {
    return training::clip_by_norm({{}, gradients}, max_norm).values;
  });
  module.def("sgd", [](const Vars& parameters, const Vars& gradients, Var rate, double momentum,
                       double weight_decay) {
    training::descend({parameters, gradients}, training::Sgd{rate, momentum, weight_decay});
  });
  module.def("adam", descend_by_adam<training::Adam>);
  module.def("adamw", descend_by_adam<training::AdamW>);
  module.def("belongs_to_optimizer",
             [](const std::string& state) { return training::belongs_to_optimizer(state); });

  module.def("steps_taken", training::steps_taken);
  module.def("linear_schedule", scheduled<training::linear_schedule>);
  module.def("cosine_schedule", scheduled<training::cosine_schedule>);
  module.def("step_schedule", training::step_schedule);

  module.def("evaluation", training::evaluation);
  module.def("freeze_untrained", training::freeze_untrained);
  module.def("freeze", freeze);
}

}  // namespace graven::python
