#include "test/support/algorithms.h"

#include <hwy/targets.h>

#include "runtime/context.h"
#include "runtime/planning/problems.h"
#include "runtime/planning/unfused.h"
#include "runtime/weight_cache.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

// Device memory between guards. It starts as NaN, so that an element that is never written shows.
class GuardedBuffer {
 public:
  // A copy to or from a GPU takes far longer than a small kernel, so there is one each way.
  GuardedBuffer(const dnn::Device& device, dnn::Stream& stream, int64_t bytes, const Tensor& value = {})
      : stream_(stream),
        on_host_(bytes + 2 * kGuard, kPoison),
        memory_(device.allocate(std::ssize(on_host_))) {
    if (value) std::ranges::copy(value.bytes(), reinterpret_cast<std::byte*>(&on_host_[kGuard]));
    copy(memory_.get(), on_host_.data());
  }

  std::byte* data() const { return memory_.get() + kGuard; }
  // Fetches the memory, and tells whether its guards hold.
  bool fetch() {
    copy(on_host_.data(), memory_.get());
    const std::string guard(kGuard, kPoison);
    return on_host_.starts_with(guard) && on_host_.ends_with(guard);
  }
  Tensor fetched(const TensorDesc& desc) const {
    return Tensor::copy_of(desc, std::as_bytes(std::span(on_host_)).subspan(kGuard, desc.bytes()));
  }

 private:
  static constexpr int64_t kGuard = 256;
  static constexpr char kPoison = '\xff';

  void copy(void* to, const void* from) const {
    stream_.copy(to, from, std::ssize(on_host_));
    stream_.synchronize();
  }

  dnn::Stream& stream_;
  std::string on_host_;
  Buffer memory_;
};

// An input without a value gets no address. With `overwritten`, output 0 shares the memory of that input.
Tensors run_kernel(dnn::Kernel& kernel, const dnn::Problem& problem, const Tensors& values,
                   std::optional<size_t> overwritten = std::nullopt) {
  const dnn::Device& device = *problem.device;
  const auto stream = device.make_stream();
  runtime::WeightCache weights(device);
  std::vector<const void*> inputs = weights.prepare(kernel, problem, *stream);
  std::deque<GuardedBuffer> buffers;
  std::vector<void*> outputs;
  for (const TensorDesc& desc : problem.outputs) {
    const Tensor start = overwritten && outputs.empty() ? values[*overwritten] : Tensor();
    outputs.push_back(buffers.emplace_back(device, *stream, desc.bytes(), start).data());
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& value = values[index];
    if (problem.is_constant(index) || !value) continue;
    inputs[index] = index == overwritten
                        ? outputs[0]
                        : buffers.emplace_back(device, *stream, value.desc().bytes(), value).data();
  }
  void* const workspace = buffers.emplace_back(device, *stream, kernel.workspace_bytes()).data();
  stream->enter([&] { kernel.run({inputs.data(), outputs.data(), workspace, *stream}); });
  stream->synchronize();
  for (GuardedBuffer& buffer : buffers) CHECK(buffer.fetch());
  Tensors results;
  for (const TensorDesc& desc : problem.outputs) results.push_back(buffers[results.size()].fetched(desc));
  return results;
}

// Some kernels of cuBLAS fault under compute-sanitizer's racecheck.
bool skips_libraries() {
  return std::getenv("GRAVEN_SKIP_LIBRARIES") != nullptr;
}

dnn::KernelPtr reference_kernel(const dnn::Problem& problem) {
  const auto oracle = std::ranges::find(problem.device->algorithms(), problem.op, &dnn::Algorithm::op);
  REQUIRE(oracle != problem.device->algorithms().end());
  return oracle->create(problem);
}

Tensors run_apart_on_reference(dnn::Fusion fusion, const Tensors& values) {
  const dnn::DevicePtr reference = dnn::open_device({"reference"});
  std::vector<dnn::KernelPtr> kernels;
  for (dnn::Problem& part : fusion.parts) {
    part.device = reference.get();
    kernels.push_back(reference_kernel(part));
  }
  return run_kernel(*runtime::make_unfused(fusion, std::move(kernels)), fusion.as_problem(), values);
}

// The results of the reference are kept, since it is slow.
class FusionChecker {
 public:
  void check(const GraphPtr& graph, const dnn::DevicePtr& device) {
    const runtime::Model model(graph, device);
    const runtime::StageGraph& stage = model.stage_graph(0);
    runtime::Problems problems(model, stage);
    Substitution no_symbols;
    problems.update({}, no_symbols);
    std::vector<dnn::Dag::Node> nodes = stage.dag;
    for (size_t node = 0; node < nodes.size(); ++node)
      nodes[node].problem = problems.with_work(stage.vertices[node].node_class);
    for (size_t root = 0; root < nodes.size(); ++root) {
      const dnn::Dag dag(nodes, root);
      for (const dnn::FusionRule* rule : stage.vertices[root].rules) {
        const dnn::Match match = rule->fusible_match(dag);
        if (match) check(*rule, dag.fusion_of(match), cases_[match]);
      }
    }
  }

  std::set<std::string> ran;

 private:
  struct Case {
    Tensors inputs, expected;
  };

  void check(const dnn::FusionRule& rule, const dnn::Fusion& fusion, Case& known) {
    INFO(rule.name << " on " << fusion[0].device->identity() << ": " << fusion.key());
    const dnn::KernelPtr kernel = rule.create(fusion);
    if (!kernel) return;
    ran.emplace(rule.name);
    const dnn::Problem whole = fusion.as_problem();
    if (known.expected.empty()) {
      Fixture f;
      for (size_t input = 0; input < whole.inputs.size(); ++input)
        known.inputs.push_back(fusion.sources[input] ? Tensor() : f.random(whole.inputs[input]));
      known.expected = run_apart_on_reference(fusion, known.inputs);
    }
    check_close(run_kernel(*kernel, whole, known.inputs), known.expected);
  }

  std::map<dnn::Match, Case> cases_;
};

class Checker {
 public:
  Checker(const Fixture& fixture, const Node& node)
      : problem_{.op = node.type->name, .param = node.param, .dims = to_shape(node.dims).value()} {
    const Vars& fed = fixture.graph->inputs();
    for (Var input : node.inputs) {
      values_.push_back(input.constant() ? input.constant()
                                         : fixture.inputs.at(std::ranges::find(fed, input) - fed.begin()));
      problem_.inputs.push_back(values_.back().desc());
      problem_.constants.push_back(input.constant());
    }
    for (const TensorType& type : node.output_types)
      problem_.outputs.push_back({type.dtype, to_shape(type.shape).value()});

    const dnn::DevicePtr reference = dnn::open_device({"reference"});
    problem_.device = reference.get();
    expected_ = run_kernel(*reference_kernel(problem_), problem_, values_);
  }

  void check(const dnn::Device& device) {
    problem_.device = &device;
    for (const dnn::Algorithm& algorithm : device.algorithms()) {
      if (!algorithm.applies_to(problem_) || algorithm.name == "reference") continue;
      if (skips_libraries() && algorithm.name.starts_with("cu")) continue;
      INFO(algorithm.name << " on " << device.identity() << ": " << problem_.key() << " "
                          << problem_.param.describe());
      const dnn::KernelPtr kernel = algorithm.create(problem_);
      if (!kernel) continue;
      ran.emplace(algorithm.name);
      judge(run_kernel(*kernel, problem_, values_), expected_);
      for (size_t input = 0; input < values_.size(); ++input) {
        if (!kernel->may_overwrite(input) || problem_.is_constant(input)) continue;
        if (problem_.inputs[input].bytes() != problem_.outputs[0].bytes()) continue;
        judge(run_kernel(*algorithm.create(problem_), problem_, values_, input), expected_);
      }
    }
  }

  Judge judge = check_close;
  std::set<std::string> ran;

 private:
  dnn::Problem problem_;
  Tensors values_, expected_;
};

}  // namespace

void for_each_cpu(FunctionRef<void(const dnn::DevicePtr&)> visit) {
  std::set<std::string> identities;
  // A target that the kernels are not built for falls to the next, which then shows the same identity.
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    for (int threads : {1, 3}) {
      const dnn::DevicePtr device = dnn::open_device({"cpu", threads});
      if (identities.insert(device->identity()).second) visit(device);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::set<std::string> check_algorithms(const Fixture& fixture, Var output, Judge judge) {
  Checker checker(fixture, *output.node);
  checker.judge = judge;
  for_each_cpu([&](const dnn::DevicePtr& device) { checker.check(*device); });
  std::set<std::string> ran = checker.ran;
  if (gpu()) checker.check(*gpu());
  return ran;
}

std::set<std::string> check_algorithms(const GraphPtr& graph) {
  FusionChecker checker;
  for_each_cpu([&](const dnn::DevicePtr& device) { checker.check(graph, device); });
  if (gpu()) checker.check(graph, gpu());
  return checker.ran;
}

std::set<std::string> check_on_gpu(const Fixture& fixture, Var output) {
  Checker checker(fixture, *output.node);
  checker.check(*gpu());
  return checker.ran;
}

void check_on_cpus(Fixture& f, const Vars& outputs, Judge judge) {
  const Tensors expected = f.run(f.finish(outputs));
  for_each_cpu([&](const dnn::DevicePtr& device) {
    INFO(device->identity());
    runtime::Context context(std::make_shared<runtime::Model>(f.graph, device));
    for (size_t input = 0; input < f.inputs.size(); ++input) context.set_input(input, f.inputs[input]);
    context.run();
    for (size_t output = 0; output < outputs.size(); ++output) {
      INFO("output " << output);
      judge({context.share_output(output)}, {expected[output]});
    }
  });
}

}  // namespace graven::test
