#include "compiler/probes.h"

namespace graven::compiler {
namespace {

// No name in a model begins with it.
constexpr char kMark = '\1';

std::optional<size_t> probe_number(const Output& output) {
  return output.name.starts_with(kMark) ? std::optional(std::stoul(output.name.substr(1))) : std::nullopt;
}

}  // namespace

GraphPtr with_probes(const Graph& graph, ChooseProbes choose) {
  size_t count = 0;
  return rewrite_with_bodies(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    for (Var value : choose(rewriter, node, inputs))
      rewriter.add_output(fmt::format("{}{}", kMark, count++), value);
    return Replacement();
  });
}

void run_with_probes(runtime::Context& context, FunctionRef<void(size_t probe, const Tensor& value)> see) {
  dnn::Stream& stream = context.stream();
  const auto show = [&](const Output& output, const runtime::View& view) {
    const std::optional<size_t> probe = probe_number(output);
    if (!probe) return;
    see(*probe, Tensor::build(view.desc, [&](void* copy) {
      stream.copy(copy, view.data, view.desc.bytes());
      stream.synchronize();
    }));
  };
  context.after_each_body([&](const Graph& body, std::span<const runtime::View> outputs) {
    for (size_t index = 0; index < outputs.size(); ++index) show(body.outputs()[index], outputs[index]);
  });
  const auto stop_watching = [](runtime::Context* watched) { watched->after_each_body({}); };
  const std::unique_ptr<runtime::Context, decltype(stop_watching)> on_leaving(&context);
  context.run();
  const std::vector<Output>& outputs = context.model().graph().outputs();
  for (size_t index = 0; index < outputs.size(); ++index) show(outputs[index], context.output(index));
}

void run_on_samples(const GraphPtr& graph, std::span<const Sample> samples,
                    FunctionRef<void(size_t probe, std::span<const float> values)> see,
                    FunctionRef<void()> advance) {
  runtime::Context context(std::make_shared<runtime::Model>(graph, dnn::open_device({})));
  for (const Sample& sample : samples) {
    with_context([&] { return fmt::format("calibration sample '{}'", sample.name); },
                 [&] {
                   const Tensors inputs = inputs_from(sample, *graph);
                   for (size_t index = 0; index < inputs.size(); ++index)
                     context.set_input(index, inputs[index]);
                   run_with_probes(context, [&](size_t probe, const Tensor& value) {
                     see(probe,
                         {reinterpret_cast<const float*>(value.data()), static_cast<size_t>(value.count())});
                   });
                 });
    advance();
  }
}

}  // namespace graven::compiler
