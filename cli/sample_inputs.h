#pragma once

#include "cli/commands.h"
#include "runtime/model.h"

namespace graven::cli {

// Inputs for timing and checking a model, in the graph's order: those of --input, and made-up ones with the
// shapes of --shape. Floats are random, a decoder's mask is ones, and other integers are zeros.
class SampleInputs {
 public:
  // Extents that nothing gives are `open_extent`, or 1 on an input's first axis.
  SampleInputs(const runtime::Model& model, const Arguments& arguments, int64_t open_extent = 1);

  // With the first of these open extents at which `attempt` succeeds: a window needs enough to slide over.
  // They must include 1, whose failure is the one reported.
  static Tensors that_suit(const runtime::Model& model, const Arguments& arguments,
                           FunctionRef<void(const Tensors&)> attempt,
                           std::initializer_list<int64_t> open_extents = {1, 32, 256, 512, 1024});

  const std::vector<TensorDesc>& descs() const { return descs_; }
  Tensors values() const;
  void warn_of_assumed_extents() const;

 private:
  void bind_given_shapes(const std::map<std::string, Shape>& shapes);
  void assume(const Dims& shape, int64_t open_extent);
  void assume(Dim symbol, Dim value);
  void fit_to_cache(int64_t open_extent);

  const runtime::Model& model_;
  std::map<std::string, Tensor> given_;
  Substitution extents_;
  std::vector<std::pair<Dim, Dim>> assumed_;
  Var decoder_mask_;
  std::vector<TensorDesc> descs_;
};

}  // namespace graven::cli
