#pragma once

#include "runtime/context.h"
#include "serialization/model_file.h"

namespace graven {

// A file's default entry point, ready to run on a device, with the tuning records that it holds for that
// device.
runtime::ModelPtr open_model(const serialization::ModelFile& file, const dnn::DeviceOptions& options);
// All of them, in the order of ModelFile::entry_points. They share their weights.
std::vector<runtime::ModelPtr> open_entry_points(const serialization::ModelFile& file,
                                                 const dnn::DeviceOptions& options);

// A file with all its entry points on a device.
struct OpenFile {
  OpenFile(serialization::ModelFile loaded, const dnn::DeviceOptions& options)
      : file(std::move(loaded)),
        entry_points(file.entry_points()),
        models(open_entry_points(file, options)) {}

  const runtime::Module& module() const { return models[0]->module(); }

  serialization::ModelFile file;
  std::vector<serialization::EntryPoint> entry_points;
  std::vector<runtime::ModelPtr> models;  // One for each of those.
};
using OpenFilePtr = std::shared_ptr<const OpenFile>;

// The winning algorithms, by device and problem.
std::map<std::string, std::map<std::string, std::string>> tuning_records(
    const serialization::ModelFile& file);
int64_t packed_weight_bytes(const serialization::ModelFile& file);

// Puts what the model's timings have found into the file, for open_model.
void store_tuning(const runtime::Model& model, serialization::ModelFile& file);

// Replaces the file's pre-packed weights by those that the model has packed so far, on the CPU. Those that
// another entry point may need stay.
void store_packed_weights(const runtime::Model& model, serialization::ModelFile& file);

// The file that the context's model was opened from, with the states that the context has reached.
serialization::ModelFile with_states_of(const runtime::Context& context,
                                        const serialization::ModelFile& file);

}  // namespace graven
