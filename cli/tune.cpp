#include "compiler/tune.h"

#include <algorithm>
#include <set>

#include "cli/progress_bar.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"

namespace graven::cli {

void tune_command(const Arguments& arguments) {
  const serialization::ModelFile file = load_file(arguments);
  const compiler::Tuner tuner(file.starting_at(arguments.entry.value_or(file.name)),
                              device_options(arguments));
  const runtime::Model& model = tuner.model();
  const int64_t total = std::ranges::count_if(live_nodes_with_bodies(model.graph()),
                                              [](const Node* node) { return runtime::computes(*node); });
  std::set<const Node*> planned;
  const auto show = [&](const Node& node) {
    // A loop may plan its nodes many times, and a branch never.
    if (planned.insert(&node).second) show_progress("tuning", std::ssize(planned), total);
  };
  const Tensors inputs =
      SampleInputs::that_suit(model, arguments, [&](const Tensors& samples) { tuner.time(samples, show); });
  if (std::ssize(planned) < total) show_progress("tuning", total, total);
  serialization::save(tuner.result(inputs).starting_at(file.name), arguments.output);
  print_line(fmt::format("{}: {} records for {}", arguments.output, model.tuning_records().entries().size(),
                         model.device().identity()));
}

}  // namespace graven::cli
