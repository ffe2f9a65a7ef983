#include "cli/profile.h"

#include <algorithm>

#include "cli/timing.h"
#include "cli/values.h"
#include "runtime/ceilings.h"
#include "runtime/cost.h"

namespace graven::cli {
namespace {

// The least time that a step could take on a GPU: for its FLOPs or for its bytes, whichever is longer.
class Floors {
 public:
  explicit Floors(runtime::Context& context)
      : device_(context.model().device()),
        stream_(context.stream()),
        copy_rate_(runtime::copy_rate(device_, stream_)) {}

  Json of(const runtime::Cost& cost, DType dtype) {
    const double for_bytes = cost.bytes / copy_rate_;
    const double for_flops = cost.flops > 0 && is_float(dtype) ? cost.flops / gemm_rate(dtype) : 0;
    return {{"floor_ms", std::max(for_flops, for_bytes) * 1e3},
            {"bound", for_flops > for_bytes ? "compute" : "memory"}};
  }

 private:
  double gemm_rate(DType dtype) {
    if (!gemm_rates_.contains(dtype)) gemm_rates_[dtype] = runtime::gemm_rate(dtype, device_, stream_);
    return gemm_rates_[dtype];
  }

  const dnn::Device& device_;
  dnn::Stream& stream_;
  double copy_rate_;
  std::map<DType, double> gemm_rates_;
};

Json describe_step(const runtime::Step& step, const std::string& name) {
  std::vector<std::string> names;
  for (const Node* node : step.wiring->nodes)
    std::ranges::copy(node->origin.names, std::back_inserter(names));
  return {{"op", step.last_node().type->name},
          {"name", name},
          {"names", names},
          {"algorithm", step.bound->name},
          {"shapes", fmt::format("{} -> {}",
                                 join(std::span(step.bound->problem.inputs)
                                          .first(std::min<size_t>(2, step.bound->problem.inputs.size())),
                                      " "),
                                 step.bound->problem.outputs[0])}};
}

// What one step has done in all its calls. A loop calls it many times in a run, perhaps on other shapes.
struct StepRecord {
  Json description;  // At its first call.
  runtime::Cost cost;
  DType dtype;
  int64_t calls = 0;
  std::vector<double> times;  // For each run.
};

}  // namespace

Json profile(runtime::Context& context, double seconds, FunctionRef<void()> get_ready) {
  std::vector<StepRecord> records;
  std::map<const Node*, size_t> places;
  std::map<const Graph*, std::vector<std::string>> names;
  const auto name_of = [&](const Node& node) {
    if (!names.contains(node.graph)) names[node.graph] = unique_names(*node.graph);
    return names[node.graph][node.id];
  };
  size_t runs = 0;
  repeat_for(seconds, get_ready, [&] {
    ++runs;
    context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
      const auto [place, is_new] = places.try_emplace(&step.last_node(), records.size());
      if (is_new)
        records.push_back(
            {describe_step(step, name_of(step.last_node())), {}, step.bound->problem.outputs[0].dtype});
      StepRecord& record = records[place->second];
      record.times.resize(runs);
      record.times.back() += context.stream().time(run_step) * 1e3;
      const runtime::Cost cost = cost_of(step);
      record.cost = {record.cost.flops + cost.flops, record.cost.bytes + cost.bytes};
      ++record.calls;
    });
  });
  Json nodes = Json::array();
  std::optional<Floors> floors;
  if (!context.model().device().is_host()) floors.emplace(context);
  for (const StepRecord& record : records) {
    const double ms = quantile(record.times, 0.5);
    const auto per_run = [&](double total) { return total / static_cast<double>(runs); };
    const runtime::Cost cost{per_run(record.cost.flops), per_run(record.cost.bytes)};
    nodes.push_back(record.description);
    nodes.back().update({{"calls", per_run(static_cast<double>(record.calls))},
                         {"ms", ms},
                         {"gflops", cost.flops / ms / 1e6},
                         {"gbytes_per_s", cost.bytes / ms / 1e6}});
    if (floors) nodes.back().update(floors->of(cost, record.dtype));
  }
  return nodes;
}

void print_profile(const Json& nodes) {
  std::vector<std::vector<std::string>> rows{
      {"ms", "GFLOP/s", "GB/s", "operator", "algorithm", "shapes", "source nodes"}};
  for (const Json& node : nodes) {
    const double gflops = node["gflops"];
    rows.push_back({fmt::format("{:.3f}", node["ms"].get<double>()),
                    gflops > 0 ? fmt::format("{:.1f}", gflops) : "-",
                    fmt::format("{:.1f}", node["gbytes_per_s"].get<double>()), node["op"], node["algorithm"],
                    node["shapes"], join(node["names"].get<std::vector<std::string>>())});
    if (node["calls"] != 1) rows.back()[3] += fmt::format(" x{:g}", node["calls"].get<double>());
    if (!node.contains("floor_ms")) continue;
    const double distance = node["ms"].get<double>() / node["floor_ms"].get<double>();
    rows.back().insert(rows.back().begin() + 1,
                       {fmt::format("{:.1f}x", distance), node["bound"].get<std::string>()});
  }
  if (rows.back().size() > rows[0].size()) rows[0].insert(rows[0].begin() + 1, {"over floor", "bound"});
  print_table(rows);
}

void write_trace(const Json& nodes, AtomicFile& file) {
  Json events = Json::array();
  double start = 0;
  for (const Json& node : nodes) {
    const double duration = node["ms"].get<double>() * 1e3;
    events.push_back({{"name", node["op"]},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start},
                      {"dur", duration},
                      {"args", node}});
    start += duration;
  }
  const std::string text = to_text({{"traceEvents", events}});
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace graven::cli
