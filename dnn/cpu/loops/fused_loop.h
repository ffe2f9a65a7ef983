#pragma once

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/tile_cursor.h"

namespace graven::dnn::cpu {

// Shares the tiles of a nest among the threads.
class FusedLoop final : public Kernel {
 public:
  FusedLoop(loops::Nest nest, int threads);
  // An elementwise node, which always has a nest.
  explicit FusedLoop(const Problem& elemwise);

  const TileProgram& program() const { return program_; }
  TileCursor cursor(const Call& call, int thread) const {
    return {program_, call, cursors_.in(call, thread)};
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override;
  void run(const Call& call) override { parts_ == 1 ? run_by_groups(call) : run_in_parts(call); }

 private:
  void run_by_groups(const Call& call) const;
  void run_in_parts(const Call& call) const;

  TileProgram program_;
  int64_t groups_, tiles_;  // The second counts those of one group.
  int64_t parts_;           // Of a group, where there are too few to go round.
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<std::byte> cursors_, partial_results_;
};

}  // namespace graven::dnn::cpu
