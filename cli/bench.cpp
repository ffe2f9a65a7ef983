#include <algorithm>
#include <chrono>

#include "base/atomic_file.h"
#include "cli/decoding.h"
#include "cli/json.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"
#include "runtime/ceilings.h"
#include "runtime/context.h"
#include "runtime/cost.h"

namespace graven::cli {
namespace {

constexpr size_t kLeastRuns = 3;

template <class Action>
double milliseconds(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// The time of each repetition, without that of getting ready for it.
std::vector<double> repeat_for(double seconds, FunctionRef<void()> get_ready, FunctionRef<void()> action) {
  std::vector<double> times;
  for (double spent = 0; spent < seconds * 1e3 || times.size() < kLeastRuns; spent += times.back()) {
    spent += milliseconds(get_ready);
    times.push_back(milliseconds(action));
  }
  return times;
}

double quantile(std::vector<double> values, double share) {
  const auto position = values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, position);
  return *position;
}

// Where the kernels read them, so that a run on a GPU does not time the bus.
std::vector<Buffer> bind_inputs(runtime::Context& context, const Tensors& inputs) {
  std::vector<Buffer> buffers;
  for (const Tensor& input : inputs) {
    const Buffer buffer = context.model().device().allocate(input.desc().bytes());
    context.stream().copy(buffer.get(), input.data(), input.desc().bytes());
    context.set_input(buffers.size(), input.dtype(), input.shape(), buffer.get());
    buffers.push_back(buffer);
  }
  context.stream().synchronize();
  return buffers;
}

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

// Nodes are timed inside whole runs, so each meets the caches as it does in use.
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

// Chrome's trace event format: the median times, end to end.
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

}  // namespace

void bench_command(const Arguments& arguments) {
  std::optional<runtime::Context> context;
  double load_ms = milliseconds([&] { context.emplace(open_model(arguments)); });
  std::optional<AtomicFile> trace;  // Now, so that a path is refused before the timing.
  if (!arguments.trace.empty()) trace.emplace(arguments.trace);
  std::optional<Decoding> decoding;
  std::vector<Buffer> on_device;
  double first_run_ms = 0;
  const auto run_first = [&] {
    load_ms += milliseconds([&] { context->prepare(); });
    first_run_ms = milliseconds([&] { context->run(); });
  };
  if (Decoding::suits(context->model())) {
    decoding.emplace(*context, arguments).start();
    run_first();
  } else {
    SampleInputs::that_suit(context->model(), arguments, [&](const Tensors& inputs) {
      on_device = bind_inputs(*context, inputs);
      run_first();
    });
  }
  std::vector<double> prompt_times;
  const auto get_ready = [&] {
    if (!decoding || (!prompt_times.empty() && decoding->advance())) return;
    decoding->start();
    prompt_times.push_back(milliseconds([&] { context->run(); }));
    decoding->advance();
  };
  const std::vector<double> times = repeat_for(arguments.seconds, get_ready, [&] { context->run(); });

  Json report = {{"median_ms", quantile(times, 0.5)},
                 {"p90_ms", quantile(times, 0.9)},
                 {"load_ms", load_ms},
                 {"first_run_ms", first_run_ms},
                 {"arena_bytes", context->arena_bytes()},
                 {"runs", times.size()},
                 {"device", context->model().device().identity()}};
  if (decoding) report["prompt_ms"] = quantile(prompt_times, 0.5);
  if (arguments.profile || trace) report["nodes"] = profile(*context, arguments.seconds, get_ready);
  if (trace) write_trace(report["nodes"], *trace);
  if (arguments.json) return print_json(report);

  if (arguments.profile) print_profile(report["nodes"]);
  const auto time_of = [&](const char* key) { return fmt::format("{:.3f} ms", report[key].get<double>()); };
  std::vector<std::vector<std::string>> rows{
      {"device", report["device"]},
      {"median", fmt::format("{} over {} runs", time_of("median_ms"), times.size())},
      {"90th percentile", time_of("p90_ms")},
      {"load", time_of("load_ms")},
      {"first run", time_of("first_run_ms")},
      {"arena", fmt::format("{} bytes", context->arena_bytes())}};
  if (decoding) {
    const double per_second = static_cast<double>(arguments.prompt) * 1e3 / report["prompt_ms"].get<double>();
    rows[1][0] = "median token";
    rows.insert(rows.begin() + 1,
                {"prompt", fmt::format("{} for {} tokens, {:.0f} a second", time_of("prompt_ms"),
                                       arguments.prompt, per_second)});
  }
  print_table(rows);
}

}  // namespace graven::cli
