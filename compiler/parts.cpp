#include "compiler/parts.h"

#include "dnn/operators.h"
#include "loader/given_models.h"
#include "loader/open.h"

namespace graven::compiler {
namespace {

// Rules choose by the work that each thread gets.
constexpr std::array kThreadCounts{1, 4, 16};

template <class Rows, class Predicate>
std::vector<std::string_view> families_with(dnn::Families<Rows> families, Predicate is_wanted) {
  std::vector<std::string_view> names;
  for (const dnn::Family<Rows>& family : families) {
    if (std::ranges::any_of(family.rows(), is_wanted)) names.push_back(family.name);
  }
  return names;
}

std::vector<std::string_view> families_of(const runtime::BoundKernel& kernel) {
  if (kernel.fusion) {
    return families_with(dnn::cpu::fusion_families(),
                         [&](const dnn::FusionRule& rule) { return rule.name == kernel.name; });
  }
  return families_with(dnn::cpu::algorithm_families(), [&](const dnn::Algorithm& row) {
    return row.name == kernel.name && row.applies_to(kernel.problem) && row.create(kernel.problem) != nullptr;
  });
}

// Whether these pay depends on the processor, so their parts need kernels too.
std::vector<std::string> optional_fusions() {
  std::vector<std::string> names;
  for (const dnn::FusionRule& rule : dnn::rows_of(dnn::cpu::fusion_families())) {
    if (rule.pays != nullptr) names.emplace_back(rule.name);
  }
  return names;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char letter : text) {
    const bool is_plain =
        std::isalnum(letter) != 0 || std::string_view("._- ").find(static_cast<char>(letter)) != text.npos;
    literal += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\{:03o}", letter);
  }
  return literal + '"';
}

}  // namespace

PartList::PartList(const serialization::ModelFile& file, const std::string& name) : file_(file) {
  add(Part::Kind::Model, name);
  add(Part::Kind::DType, "float32");  // The profile of a processor is that of its float32 kernels.
  for (const serialization::EntryPoint& entry : file.entry_points()) {
    add_graph(*entry.graph);
    for (const Node* node : live_nodes_with_bodies(*entry.graph)) {
      if (runtime::computes(*node)) add(Part::Kind::Node, signature_of(*node));
    }
  }
  // The load-time passes add nodes.
  const std::vector<runtime::ModelPtr> models = open_entry_points(file, {.threads = 1});
  for (const runtime::ModelPtr& model : models) add_graph(model->graph());
  for (const runtime::ModelPtr& other : std::span(models).subspan(1)) {
    for (const Node* node : live_nodes_with_bodies(other->graph()))
      add_families(dnn::cpu::algorithm_families(), node->type->name);
  }
}

void PartList::add_graph(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    add(Part::Kind::Operator, node.type->name);
    for (const TensorType& type : node.output_types) {
      add(Part::Kind::DType, row_of(type.dtype).name);
      add(Part::Kind::DType, row_of(accumulator_of(type.dtype)).name);
      // Loading may widen weights.
      if (is_narrow_float(type.dtype)) add_families(dnn::reference::families(), dnn::op::Cast::name);
    }
    for (const GraphPtr& body : node.bodies) add_graph(*body);
    add_families(dnn::reference::families(), node.type->name);
  }
}

void PartList::add_families(dnn::Families<dnn::Algorithms> families, std::string_view op) {
  const auto serves_it = [&](const dnn::Algorithm& row) { return row.op == op; };
  for (std::string_view family : families_with(families, serves_it)) add(Part::Kind::Family, family);
}

void PartList::add_choices(Runs runs) {
  for (const int threads : kThreadCounts) {
    for (const std::vector<std::string>& disabled : {std::vector<std::string>(), optional_fusions()})
      add_choices(open_model(file_, {.threads = threads, .disabled = disabled}), runs);
  }
}

void PartList::add_choices(const runtime::ModelPtr& model, Runs runs) {
  std::set<const Graph*> have_run{&model->graph()};
  const auto note = [&](const runtime::Step& step, FunctionRef<void()> run_step) {
    have_run.insert(step.last_node().graph);
    if (step.bound->kernel) {
      for (std::string_view family : families_of(*step.bound)) add(Part::Kind::Family, family);
    }
    run_step();
  };
  runtime::Context context(model);
  runs(context, [&] { context.run(note); });
  // Nothing tells what a branch that was not taken would choose.
  for (const Node* node : live_nodes_with_bodies(model->graph())) {
    if (!have_run.contains(node->graph)) add_families(dnn::cpu::algorithm_families(), node->type->name);
  }
}

std::string PartList::source() const {
  constexpr std::array kKinds{"Model", "Operator", "DType", "Family", "Node"};
  std::string text;
  for (const auto& [kind, name] : parts_)
    text += fmt::format("{{Part::Kind::{}, {}}},\n", kKinds[static_cast<size_t>(kind)], string_literal(name));
  return text;
}

}  // namespace graven::compiler
