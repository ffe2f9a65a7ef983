#pragma once

#include "dnn/device.h"
#include "schema/random.h"

namespace graven::dnn {

// The kernel of RandomKey. kDraw copies the generator's two values to the output, and counts the second up.
template <void (*kDraw)(const Call& call, uint64_t* generator)>
class RandomKeyKernel final : public Kernel {
 public:
  static bool supports(const Problem& /*problem*/) { return true; }

  explicit RandomKeyKernel(const Problem& problem)
      : device_(*problem.device), sequence_(problem.param.as<schema::RandomKeyParam>().sequence) {}

  void prepare(Weights& /*weights*/, Stream& stream) override {
    generator_ = stream.generator(device_, sequence_);
  }
  void run(const Call& call) override { kDraw(call, generator_); }

 private:
  const Device& device_;
  uint64_t sequence_;
  uint64_t* generator_ = nullptr;
};

}  // namespace graven::dnn
