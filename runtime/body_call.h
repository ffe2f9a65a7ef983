#pragma once

#include <array>

#include "runtime/frame.h"

namespace graven::runtime {

// Runs one body, and holds the memory of its outputs.
class BodyCall {
 public:
  BodyCall(const Model& body, Run& run);

  // The caller sets these before each call.
  std::span<View> inputs() { return inputs_; }

  // For a branch. The outputs are valid until the next call, for as long as the inputs are.
  std::span<const View> run_once(const Frame& outer, ResultPlacer place) {
    return run(outer, place, 0, /*keeps_outputs=*/false);
  }
  // For a loop. The outputs may be the inputs of the next iteration.
  std::span<const View> run_iteration(const Frame& outer, int64_t iteration) {
    const auto anywhere = [](size_t, const TensorDesc&) -> void* { return nullptr; };
    return run(outer, anywhere, iteration % 2, /*keeps_outputs=*/true);
  }

  Frame& frame() { return frame_; }
  const Frame& frame() const { return frame_; }

 private:
  std::span<const View> run(const Frame& outer, ResultPlacer place, size_t side, bool keeps_outputs);
  void* buffer_for(size_t output, size_t side);

  const Model& body_;
  Run& run_;
  Frame frame_;
  std::vector<View> inputs_, outputs_;
  std::vector<std::array<OwnedBuffer, 2>> buffers_;  // For each output.
};

}  // namespace graven::runtime
