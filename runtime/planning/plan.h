#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/model.h"

namespace graven::runtime {

// One kernel call. Operands are the ids of the variables that own their storage.
struct Step {
  const Node* node;  // The last, if it runs a chain of them.
  dnn::Problem problem;
  // Each node that it runs, and what that node is alone.
  std::vector<const Node*> nodes;
  std::vector<dnn::Problem> parts;
  std::optional<size_t> kept;  // A node before the last whose result it also writes, as output 0.
  const dnn::Algorithm* algorithm;
  dnn::KernelPtr kernel;
  std::vector<size_t> inputs, outputs;
  int64_t workspace_offset = 0;
  std::vector<size_t> after;  // The steps that it waits for. Not set on the host, which runs them in order.
  // Those of constants are set by planning, the others before each run.
  std::vector<const void*> input_addresses;
  std::vector<void*> output_addresses;
  void* workspace = nullptr;
};

// How one stage runs for one set of symbol values.
struct Plan {
  struct Placement {
    size_t storage;
    int64_t offset;
  };
  struct Result {
    size_t output;
    TensorDesc desc;
  };
  // A constant that is read by something other than a kernel.
  struct Resident {
    size_t storage;
    const void* address;
  };

  Shape symbol_values;
  std::vector<Step> steps;
  std::vector<Placement> placements;
  std::vector<Result>
      results;  // The outputs whose storage is computed in this stage, or whose shape is settled in it.
  std::vector<Resident> residents;
  WeightCache::Handle weights;  // The plan is void once they have been dropped.
  int64_t arena_bytes = 0;
  // The steps as they last ran, if the device records them.
  dnn::RecordingPtr recording;
  bool is_recorded = false;
};

// Told of each node that has got its kernel, which takes a while if candidates are timed.
using Progress = std::function<void(const Node&)>;

// Checks every node of the stage on its concrete shapes, chooses and prepares its kernel, and lays out the
// arena. `weights` gathers what the kernels pack.
Plan make_plan(const Model& model, size_t stage, std::span<const int64_t> symbol_values,
               WeightCache::Collector& weights, dnn::Stream& stream, const Progress& progress);

}  // namespace graven::runtime
