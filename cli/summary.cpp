#include "cli/summary.h"

#include "base/log.h"
#include "cli/profile_file.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"
#include "compiler/read.h"
#include "compiler/stand_ins.h"
#include "loader/open.h"
#include "passes/passes.h"
#include "runtime/cost.h"
#include "serialization/container.h"

namespace graven::cli {
namespace {

// What depends on the extents that the model leaves open.
struct Sizes {
  std::map<std::string, int64_t> extents;
  std::map<size_t, double> flops;  // By node id.
  int64_t arena_bytes = 0;
};

double flops_of(const Node& node, Substitution& extents) {
  dnn::Problem problem{
      .op = node.type->name, .param = node.param, .dims = to_shape(extents(node.dims)).value()};
  for (Var input : node.inputs) problem.inputs.push_back(runtime::desc_of(input, extents));
  for (Var output : node.outputs()) problem.outputs.push_back(runtime::desc_of(output, extents));
  return runtime::flops_of(*node.type, problem);
}

Sizes plan_sizes(const Graph& graph, const runtime::ModelPtr& model, const Arguments& arguments) {
  runtime::Context context(model);
  compiler::stand_in_for_kept_states(context);
  std::vector<Buffer> unread;  // Planning looks at shapes alone.
  Sizes sizes;
  Substitution extents;
  const SampleInputs samples(*model, arguments);
  samples.warn_of_assumed_extents();
  for (const TensorDesc& desc : samples.descs()) {
    const size_t index = unread.size();
    context.set_input(index, desc.dtype, desc.shape, unread.emplace_back(allocate_host(desc.bytes())).get());
    for (size_t axis = 0; axis < desc.rank(); ++axis) {
      const Dim dim = graph.inputs()[index].shape()[axis];
      if (dim.kind() != Dim::Kind::Symbol) continue;
      extents.bind(dim, desc.shape[axis]);
      sizes.extents[dim.name()] = desc.shape[axis];
    }
  }
  context.prepare();
  sizes.arena_bytes = context.arena_bytes();
  const runtime::Schedule schedule(graph);
  const std::vector<size_t> places = model->module().places_of_states(graph);
  for (size_t index = 0; index < places.size(); ++index) {
    const Dims& declared = schedule.given()[graph.inputs().size() + index].shape();
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis].kind() == Dim::Kind::Symbol && !sizes.extents.contains(declared[axis].name()))
        extents.bind(declared[axis], context.states().current(places[index]).desc.shape[axis]);
    }
  }
  for (const Node* node : schedule.stages().front()) sizes.flops[node->id] = flops_of(*node, extents);
  return sizes;
}

// Extents of 1 do not suit every model, which is no reason to say nothing about it.
std::optional<Sizes> sizes_if_known(const Graph& graph, const runtime::ModelPtr& model,
                                    const Arguments& arguments) {
  try {
    return plan_sizes(graph, model, arguments);
  } catch (const Error& error) {
    if (!arguments.shapes.empty()) throw;
    log::warning(fmt::format("leaving out the FLOPs and the arena: {}", error.what()));
    return std::nullopt;
  }
}

Json describe_variable(Var var) {
  Json shape = Json::array();
  for (Dim dim : var.shape()) shape.push_back(dim.is_constant() ? Json(dim.value()) : Json(to_string(dim)));
  return {{"dtype", to_string(var.dtype())}, {"shape", shape}, {"node", var.node->id}};
}

Json describe_port(std::string_view name, Var var) {
  Json port = {{"name", name}};
  port.update(describe_variable(var));
  return port;
}

Json describe_policy(const ExecutionPolicy& policy) {
  Json flags = Json::array();
  for (Strategy flag : schema::EnumValuesStrategy()) {
    if (has(policy, flag)) flags.push_back(EnumNameStrategy(flag));
  }
  const bool is_limited = policy.workspace_limit != ExecutionPolicy().workspace_limit;
  return {{"strategy", flags}, {"workspace_limit", is_limited ? Json(policy.workspace_limit) : Json()}};
}

Json describe_body(const Graph& body);

Json describe_node(const Node& node, const std::string& name) {
  Json result = {{"op", node.type->name},
                 {"name", name},
                 {"names", node.origin.names.items()},
                 {"param", node.param.describe()},
                 {"policy", describe_policy(node.origin.policy)},
                 {"dims", Json::array()},
                 {"inputs", Json::array()},
                 {"outputs", Json::array()}};
  for (Dim dim : node.dims) result["dims"].push_back(to_string(dim));
  for (Var input : node.inputs) result["inputs"].push_back(describe_variable(input));
  for (Var output : node.outputs()) result["outputs"].push_back(describe_variable(output));
  for (const GraphPtr& body : node.bodies) result["bodies"].push_back(describe_body(*body));
  return result;
}

Json describe_nodes(const Graph& graph) {
  const std::vector<std::string> names = unique_names(graph);
  Json nodes = Json::array();
  for (const Node& node : graph.nodes()) nodes.push_back(describe_node(node, names[node.id]));
  return nodes;
}

Json describe_body(const Graph& body) {
  Json result = {{"nodes", describe_nodes(body)}, {"outputs", Json::array()}};
  for (const auto& [name, var] : body.outputs()) result["outputs"].push_back(describe_port(name, var));
  return result;
}

// Also those that nothing reads, and those of bodies.
void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes()) {
    visit(node);
    for (const GraphPtr& body : node.bodies) for_each_node(*body, visit);
  }
}

// Reading the weights checks their checksums.
int64_t weight_bytes(const Graph& graph) {
  std::map<const Storage*, int64_t> stored;
  for_each_node(graph, [&](const Node& node) {
    if (!node.value) return;
    stored[node.value.storage().get()] = std::ssize(node.value.bytes());
    node.value.storage()->release_pages();
  });
  int64_t total = 0;
  for (const auto& [storage, bytes] : stored) total += bytes;
  return total;
}

std::map<std::string, int> count_operators(const Graph& graph) {
  std::map<std::string, int> counts;
  for_each_node(graph, [&](const Node& node) {
    if (runtime::computes(node) || runtime::is_view(node) || !node.bodies.empty())
      ++counts[std::string(node.type->name)];
  });
  return counts;
}

// Before any pass.
serialization::ModelFile imported(const Arguments& arguments) {
  const Network network = compiler::read(arguments.model, {}, arguments.entry);
  return {.graph = in_all_bodies(*network.graph, &passes::dead_code), .metadata = network.metadata};
}

}  // namespace

Json summarize(const Arguments& arguments) {
  const bool is_source = !serialization::is_model_file(arguments.model);
  const serialization::ModelFile file = is_source ? imported(arguments) : load_model(arguments);
  const Graph& graph = *file.graph;
  const int64_t weights = weight_bytes(graph);
  const runtime::ModelPtr model =
      graven::open_model(is_source ? serialization::ModelFile{.graph = compiler::optimize(file.graph)} : file,
                         device_options(arguments));
  const std::optional<Sizes> sizes = sizes_if_known(graph, model, arguments);

  Json inputs = Json::array();
  Json outputs = Json::array();
  Json nodes = describe_nodes(graph);
  double flops = 0;
  for (Var input : graph.inputs()) inputs.push_back(describe_port(input.node->name(), input));
  for (const auto& [name, var] : graph.outputs()) outputs.push_back(describe_port(name, var));
  for (const Node& node : graph.nodes()) {
    if (!sizes || !sizes->flops.contains(node.id)) continue;
    nodes[node.id]["flops"] = sizes->flops.at(node.id);
    flops += sizes->flops.at(node.id);
  }
  if (!arguments.profile_file.empty()) add_times(nodes, arguments.profile_file, is_source);
  Json states = Json::array();
  for (const runtime::Module::State& state : model->module().states()) states.push_back(state.name);
  Json entry_points = Json::array();
  for (const serialization::EntryPoint& entry : file.entry_points()) entry_points.push_back(entry.name);
  return {{"file", arguments.model},
          {"entry_points", entry_points},
          {"metadata", file.metadata},
          {"inputs", inputs},
          {"outputs", outputs},
          {"states", states},
          {"operators", count_operators(graph)},
          {"weight_bytes", weights},
          {"packed_weight_bytes", packed_weight_bytes(file)},
          {"extents", sizes ? Json(sizes->extents) : Json()},
          {"sizes_depend_on_data", model->schedule().stages().size() > 1},
          {"flops", sizes ? Json(flops) : Json()},
          {"arena_bytes", sizes ? Json(sizes->arena_bytes) : Json()},
          {"tuning", tuning_records(file)},
          {"nodes", std::move(nodes)}};
}

std::string type_of(const Json& port) {
  const auto extent = [](const Json& dim) { return dim.is_string() ? dim.get<std::string>() : dim.dump(); };
  return fmt::format("{}[{}]", port["dtype"].get<std::string>(), join(port["shape"], ", ", extent));
}

}  // namespace graven::cli
