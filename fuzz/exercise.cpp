#include "fuzz/exercise.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/table.h"
#include "dnn/reference/algorithms.h"
#include "loader/open.h"
#include "runtime/planning/timing.h"
#include "schema/regions.h"
#include "schema/sampling.h"

namespace graven::fuzz {
namespace {

// Small, so that runs are quick.
constexpr int64_t kMemoryLimit = 1 << 20;

// The memory limit bounds the time of every other operator.
void require_few_samples(const Graph& graph) {
  constexpr int64_t kMostSamples = 16;
  for (const Node& node : graph.nodes()) {
    for (const GraphPtr& body : node.bodies) require_few_samples(*body);
    int64_t samples = 0;
    if (node.param.is<schema::ROIAlignParam>()) {
      const auto& param = node.param.as<schema::ROIAlignParam>();
      samples = std::max(param.sample_height, param.sample_width);
    } else if (node.param.is<schema::DeformablePSROIPoolingParam>()) {
      samples = node.param.as<schema::DeformablePSROIPoolingParam>().sample_per_part;
    }
    require(samples <= kMostSamples, "a bin has too many samples to be quick");
  }
}

Tensor awkward_tensor(const TensorDesc& desc, std::mt19937_64& random) {
  return Tensor::build(desc, [&](void* data) {
    for (int64_t i = 0, count = desc.count(); i < count; ++i) {
      if (is_float(desc.dtype)) {
        store_element(data, desc.dtype, i, awkward_real(random));
      } else {
        store_element(data, desc.dtype, i, awkward_integer(random));
      }
    }
  });
}

Tensors inputs_for(const Graph& graph, FunctionRef<int64_t()> extent,
                   FunctionRef<Tensor(const TensorDesc&)> value) {
  Substitution extents;
  Tensors inputs;
  for (Var input : graph.inputs()) {
    for (Dim symbol : symbols_in(extents(input.shape()))) extents.bind(symbol, extent());
    const TensorDesc desc{input.dtype(), to_shape(extents(input.shape())).value()};
    require(desc.bytes() <= kMemoryLimit, "an input is too large to be quick");
    inputs.push_back(value(desc));
  }
  return inputs;
}

Tensors awkward_inputs(const Graph& graph, std::mt19937_64& random) {
  return inputs_for(
      graph, [&] { return static_cast<int64_t>(random() % 10); },
      [&](const TensorDesc& desc) { return awkward_tensor(desc, random); });
}

void run(runtime::Context& context, const Tensors& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
  constexpr int kMostIterations = 20;
  context.between_iterations(
      [left = kMostIterations]() mutable { require(--left >= 0, "its loops are too long to be quick"); });
  context.run();
  for (size_t index = 0; index < context.model().graph().outputs().size(); ++index)
    context.share_output(index).storage()->fingerprint(context.output(index).desc.bytes());
}

// A file's tuning records can ask for any algorithm or fusion, so each must get its turn, preferred or not.
runtime::ModelPtr open_on_few_algorithms(const serialization::ModelFile& file, int threads,
                                         std::mt19937_64& random) {
  dnn::KernelTable few = dnn::cpu::kernel_table();
  std::erase_if(few.algorithms, [&](const dnn::Algorithm&) { return random() % 3 != 0; });
  few.algorithms = dnn::concatenate({few.algorithms, dnn::reference::algorithms()});
  for (dnn::FusionRule& rule : few.fusion_rules) rule.pays = nullptr;
  const auto device =
      std::make_shared<dnn::cpu::HostDevice>("cpu", std::move(few), dnn::cpu::find_profile(threads));
  device->budget().set_limit(kMemoryLimit, "the memory limit");
  return std::make_shared<runtime::Model>(file.graph, device);
}

runtime::ModelPtr open_somehow(const serialization::ModelFile& file, std::mt19937_64& random) {
  const int threads = random() % 16 == 0 ? 2 : 1;
  const uint64_t way = random() % 4;
  if (way == 0) return open_on_few_algorithms(file, threads, random);
  return open_model(
      file, {.name = way == 1 ? "reference" : "cpu", .threads = threads, .memory_limit = kMemoryLimit});
}

}  // namespace

void exercise(const serialization::ModelFile& file, uint64_t seed) {
  require_few_samples(*file.graph);
  std::mt19937_64 random(seed);
  runtime::Context context(open_somehow(file, random));
  for (bool is_awkward : {false, true}) {
    try {
      const Graph& graph = context.model().graph();
      run(context, is_awkward ? awkward_inputs(graph, random) : tame_inputs(graph));
    } catch (const Error&) {
      // The context must stay usable.
    }
  }
}

Tensors tame_inputs(const Graph& graph) {
  return inputs_for(
      graph, [] { return int64_t{4}; }, [](const TensorDesc& desc) { return runtime::sample_tensor(desc); });
}

int64_t awkward_integer(std::mt19937_64& random) {
  constexpr int kPowers[] = {4, 6, 8, 16, 20, 31, 32, 40, 62, 63};
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 12) - 2;
  const uint64_t near_power = (uint64_t{1} << kPowers[random() % std::size(kPowers)]) + random() % 3 - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -near_power : near_power);
}

double awkward_real(std::mt19937_64& random) {
  constexpr double kSpecial[] = {NAN, INFINITY, 3e38, 1e19, 3e9, 1e-40, 1e-9, 0.5, 0};
  if (random() % 2 == 0) return static_cast<double>(random() % 40) / 4 - 2;
  return kSpecial[random() % std::size(kSpecial)] * (random() % 2 == 0 ? 1 : -1);
}

std::string as_file(const uint8_t* data, size_t size) {
  // In a folder of its own, since a model may name the files beside it.
  static const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("graven-fuzz-{}", getpid());
  std::filesystem::create_directories(folder);
  std::filesystem::remove(folder / "input");  // Truncating would make the file system flush.
  std::ofstream(folder / "input", std::ios::binary).write(reinterpret_cast<const char*>(data), size);
  return folder / "input";
}

}  // namespace graven::fuzz
