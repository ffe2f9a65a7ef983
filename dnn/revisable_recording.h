#pragma once

#include "dnn/device.h"

namespace graven::dnn {

// A recording whose pieces can be replaced, at a cost in proportion to their number.
class RevisableRecording : public Recording {
 public:
  // Each of these pieces becomes what `enqueue` queues for it, from the next replay on. False if the new work
  // is too unlike the old; the recording must then not be replayed again.
  [[nodiscard]] virtual bool revise(std::span<const size_t> pieces,
                                    FunctionRef<void(size_t piece)> enqueue) = 0;
};

}  // namespace graven::dnn
