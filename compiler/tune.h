#pragma once

#include "runtime/planning/select_kernels.h"
#include "serialization/model_file.h"

namespace graven::compiler {

// Times the candidate algorithms of a file's nodes on one device.
class Tuner {
 public:
  Tuner(serialization::ModelFile file, const dnn::DeviceOptions& device);

  const runtime::Model& model() const { return *model_; }
  // For the shapes of these inputs, which are in the graph's order. What has a record is not timed again.
  void time(const Tensors& inputs, const runtime::Progress& progress = {}) const;
  // The file with the old and new records. Its nodes use a record where there is one, and never time
  // anything. On the CPU it also holds the weights, packed for the shapes of these inputs.
  serialization::ModelFile result(const Tensors& inputs) const;

 private:
  serialization::ModelFile file_;
  dnn::DeviceOptions device_;
  runtime::ModelPtr model_;
};

}  // namespace graven::compiler
