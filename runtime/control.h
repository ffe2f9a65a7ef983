#pragma once

#include "runtime/frame.h"

namespace graven::runtime {

// Runs the If or the While that opens a stage, with a frame for each of its bodies.
class Control {
 public:
  virtual ~Control() = default;

  // The node's results, which stay valid until it runs again. It may compute them where `place` says.
  virtual std::span<const View> run(const Frame& outer, ResultPlacer place) = 0;
  // As in Frame.
  virtual void leave() = 0;
  virtual int64_t arena_bytes() const = 0;
};

std::unique_ptr<Control> make_control(const Model& model, size_t stage, Run& run);

}  // namespace graven::runtime
