#include "loader/open.h"

#include <sstream>

#include "base/fork_guard.h"
#include "base/log.h"
#include "passes/load_time/widen_float16.h"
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
      for (const auto& [problem, algorithm] : records) model.algorithm_cache().insert(problem, algorithm);
    } else {
      log::info(fmt::format("ignoring the records of another device: {}", device));
    }
  }
}

}  // namespace

runtime::ModelPtr open_model(const serialization::ModelFile& file, const dnn::DeviceOptions& options) {
  const ForkGuard guard;
  const dnn::DevicePtr device = dnn::open_device(options);
  const GraphPtr graph =
      options.name == "cpu" ? passes::load_time::widen_float16(file.graph, *device) : file.graph;
  auto model = std::make_shared<runtime::Model>(graph, device);
  load_tuning(file, *model);
  if (model->device().is_host()) load_packed_weights(file, *model);
  return model;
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
  for (const auto& [problem, algorithm] : model.algorithm_cache().entries())
    text += fmt::format("{}\n{}\n", problem, algorithm);
  file.blobs[std::string(kTuningPrefix) + model.device().identity()] =
      Tensor::copy_of({DType::UInt8, {std::ssize(text)}}, std::as_bytes(std::span(text)));
}

void store_packed_weights(const runtime::Model& model, serialization::ModelFile& file) {
  std::erase_if(file.blobs, [](const auto& blob) { return blob.first.starts_with(kPackedPrefix); });
  for (const auto& [key, packed] : model.weights().packed_weights())
    file.blobs[own_packed_prefix() + key] = packed;
}

serialization::ModelFile with_states_of(const runtime::Context& context,
                                        const serialization::ModelFile& file) {
  return {runtime::with_states(*file.graph, context.states()), file.blobs};
}

}  // namespace graven
