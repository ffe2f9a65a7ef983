#include "cli/decoding.h"
#include "cli/profile.h"
#include "cli/sample_inputs.h"
#include "cli/timing.h"
#include "cli/values.h"

namespace graven::cli {
namespace {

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

void print_times(const Json& report, int64_t prompt_tokens) {
  const auto time_of = [&](const char* key) { return fmt::format("{:.3f} ms", report[key].get<double>()); };
  const bool decodes = report.contains("prompt_ms");
  std::vector<std::vector<std::string>> rows{{"device", report["device"]}};
  if (decodes) {
    const double per_second = static_cast<double>(prompt_tokens) * 1e3 / report["prompt_ms"].get<double>();
    rows.push_back({"prompt", fmt::format("{} for {} tokens, {:.0f} a second", time_of("prompt_ms"),
                                          prompt_tokens, per_second)});
  }
  rows.push_back({decodes ? "median token" : "median",
                  fmt::format("{} over {} runs", time_of("median_ms"), report["runs"].get<size_t>())});
  rows.push_back({"90th percentile", time_of("p90_ms")});
  rows.push_back({"load", time_of("load_ms")});
  rows.push_back({"first run", time_of("first_run_ms")});
  rows.push_back({"arena", fmt::format("{} bytes", report["arena_bytes"].get<int64_t>())});
  print_table(rows);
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
  print_times(report, arguments.prompt);
}

}  // namespace graven::cli
