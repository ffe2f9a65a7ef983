#include "loader/open.h"

#include <sstream>

#include "base/fork_guard.h"
#include "base/log.h"
#include "base/parts.h"
#include "passes/load_time/expand_weights.h"
#include "passes/load_time/widen_float16.h"
#include "passes/load_time/widen_rare_dtypes.h"
#include "serialization/container.h"

// The tuning records of a device are one blob of text: a line with a problem, then one with its algorithm.
namespace graven {
namespace {

constexpr std::string_view kTuningPrefix = "tuning ";
constexpr std::string_view kPackedPrefix = "packed ";

std::string own_packed_prefix() {
  return fmt::format("{}{} ", kPackedPrefix, dnn::packer_fingerprint());
}

void load_packed_weights(const serialization::ModelFile& file, const runtime::Model& model) {
  const std::string prefix = own_packed_prefix();
  for (const auto& [key, blob] : file.blobs) {
    if (!key.starts_with(prefix)) continue;
    runtime::WeightCache::Prepacked packed{blob};
    if (const auto in_file = serialization::BlobInFile::of(blob))
      packed.read_into = [in_file](std::byte* target) { return in_file->read_into(target); };
    model.weights().adopt(key.substr(prefix.size()), std::move(packed));
  }
}

void load_tuning(const serialization::ModelFile& file, const runtime::Model& model) {
  for (const auto& [device, records] : tuning_records(file)) {
    if (device == model.device().identity()) {
      for (const auto& [problem, algorithm] : records) model.tuning_records().insert(problem, algorithm);
    } else {
      log::info(fmt::format("ignoring the records of another device: {}", device));
    }
  }
}

// The load-time passes have nothing to do without one of these.
constexpr bool kHasDTypesToWiden = std::ranges::any_of(kDTypes, [](const DTypeRow& row) {
  return (row.is_rare || row.bits <= 16) && row.name != "bool" && has_part(Part::Kind::DType, row.name);
});

// The first `count` entry points.
std::vector<runtime::ModelPtr> open(const serialization::ModelFile& file, const dnn::DeviceOptions& options,
                                    size_t count) {
  const ForkGuard guard;
  const dnn::DevicePtr device = dnn::open_device(options);
  std::vector<GraphPtr> graphs;
  for (const serialization::EntryPoint& entry : file.entry_points()) graphs.push_back(entry.graph);
  const auto module = std::make_shared<const runtime::Module>(device, graphs);
  graphs.resize(count);
  if (kHasDTypesToWiden && options.name != "reference") {
    graphs = passes::load_time::widen_float16(std::move(graphs), *device);
    graphs = passes::load_time::widen_rare_dtypes(std::move(graphs), *device);
    graphs = passes::load_time::expand_weights(std::move(graphs), *device);
  }
  std::vector<runtime::ModelPtr> models;
  for (GraphPtr& graph : graphs) models.push_back(std::make_shared<runtime::Model>(std::move(graph), module));
  load_tuning(file, *models[0]);
  if (device->is_host()) load_packed_weights(file, *models[0]);
  return models;
}

}  // namespace

runtime::ModelPtr open_model(const serialization::ModelFile& file, const dnn::DeviceOptions& options) {
  return open(file, options, 1)[0];
}

std::vector<runtime::ModelPtr> open_entry_points(const serialization::ModelFile& file,
                                                 const dnn::DeviceOptions& options) {
  return open(file, options, 1 + file.other_entry_points.size());
}

std::map<std::string, std::map<std::string, std::string>> tuning_records(
    const serialization::ModelFile& file) {
  std::map<std::string, std::map<std::string, std::string>> devices;
  for (const auto& [key, blob] : file.blobs) {
    if (!key.starts_with(kTuningPrefix)) continue;
    auto& records = devices[key.substr(kTuningPrefix.size())];
    std::istringstream lines(std::string(reinterpret_cast<const char*>(blob.data()), blob.bytes().size()));
    for (std::string problem, algorithm; std::getline(lines, problem) && std::getline(lines, algorithm);)
      records[problem] = algorithm;
  }
  return devices;
}

int64_t packed_weight_bytes(const serialization::ModelFile& file) {
  int64_t bytes = 0;
  for (const auto& [key, blob] : file.blobs) bytes += key.starts_with(kPackedPrefix) ? blob.count() : 0;
  return bytes;
}

void store_tuning(const runtime::Model& model, serialization::ModelFile& file) {
  std::string text;
  for (const auto& [problem, algorithm] : model.tuning_records().entries())
    text += fmt::format("{}\n{}\n", problem, algorithm);
  file.blobs[std::string(kTuningPrefix) + model.device().identity()] =
      Tensor::copy_of({DType::UInt8, {std::ssize(text)}}, std::as_bytes(std::span(text)));
}

void store_packed_weights(const runtime::Model& model, serialization::ModelFile& file) {
  std::erase_if(file.blobs, [&](const auto& blob) {
    const bool may_be_needed =
        !file.other_entry_points.empty() && blob.first.starts_with(own_packed_prefix());
    return blob.first.starts_with(kPackedPrefix) && !may_be_needed;
  });
  for (const auto& [key, packed] : model.weights().packed_weights())
    file.blobs[own_packed_prefix() + key] = packed;
}

serialization::ModelFile with_states_of(const runtime::Context& context,
                                        const serialization::ModelFile& file) {
  Tensors all;
  while (all.size() < context.model().module().states().size())
    all.push_back(context.states().stored(all.size()));
  const auto update = [&](GraphPtr& graph) {
    Tensors own;
    for (size_t place : context.model().module().places_of_states(*graph)) own.push_back(all[place]);
    graph = runtime::with_states(*graph, own);
  };
  serialization::ModelFile updated = file;
  update(updated.graph);
  for (auto& [name, graph] : updated.other_entry_points) update(graph);
  return updated;
}

}  // namespace graven
