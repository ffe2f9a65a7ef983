#pragma once

#include "base/elemwise_modes.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/simd/elemwise.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cpu {

// Runs an elementwise program one chunk at a time, so that values between instructions stay in the first
// cache.
class ElemwiseProgram final : public Kernel {
 public:
  // Computes results on one thread, and remembers which repeating operands it has at hand.
  class Cursor {
   public:
    Cursor(const ElemwiseProgram& program, const Call& call, int thread);
    // `first` may hold input 0 at these positions, and may be `out`.
    void compute(Range positions, void* out, const float* first = nullptr);

   private:
    const float* load(size_t index, Range positions);
    const float* fill(size_t index, Range positions) const;
    const float* execute(int64_t count, float* out);

    const ElemwiseProgram& program_;
    const Call& call_;
    int thread_;
    const float* values_[kMaxProgramValues];
    Range held_[kMaxProgramValues];  // The span whose repeating values each input's buffer holds.
  };

  static bool supports(const Problem& problem);
  explicit ElemwiseProgram(const Problem& problem);

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override {
    return inputs_[input].at.is_contiguous() && inputs_[input].is_bool == gives_bool_;
  }
  void run(const Call& call) override;

 private:
  struct Input {
    Indexer at;
    bool is_bool;
    // Within each span of positions the values repeat with this period, as a per-channel operand's do.
    int64_t span, period;
    WorkspaceLayout::Part<float> buffer;
  };

  static Input describe(const Indexer& at, DType dtype);

  std::vector<schema::Instruction> steps_;
  std::vector<simd::RowFunction> functions_;
  std::vector<Input> inputs_;
  int64_t count_;
  bool gives_bool_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> results_;
};

}  // namespace graven::dnn::cpu
