#pragma once

#include <span>

#include "dnn/algorithm.h"
#include "dnn/cpu/loops/tile_program.h"

namespace graven::dnn::cpu {

// Runs a program on one thread. It computes a step only when something asks for it, and keeps the result
// until the tile moves along an axis that the step depends on. So a piece that is not chosen costs nothing,
// and an operand for each channel is spread over a tile just once.
class TileCursor {
 public:
  static int64_t workspace_bytes(const TileProgram& program);
  TileCursor(const TileProgram& program, const Call& call, std::byte* workspace);

  // Then come the passes in order, and the stores.
  void move_to_group(int64_t group);
  // Over some tiles of the group.
  void run_pass(size_t pass, Range tiles);
  // The result of a reduction, which is what later steps read.
  std::span<std::byte> total_of(int step) const;
  // Takes the results of all tiles' reductions, which lie `stride` bytes apart.
  void join_reductions(int step, const std::byte* first, int64_t stride, int64_t count);
  // What the last pass has left. What is stored once for each line goes with tile 0.
  void store(Range tiles);

  // For an elementwise program: writes these positions of its result from `out` on. With `in_place`, input 0
  // is there too.
  void compute(Range positions, void* out, bool in_place);

 private:
  using Step = TileProgram::Step;
  using View = Strided<const std::byte>;

  // An index at the first point of the tile, and how it moves within it.
  struct Address {
    int64_t offset;
    PerAxis strides;
    int64_t move;  // At which it was computed.
    bool has_fixed_strides;
  };

  void move_to(const std::vector<Tiling::Axis>& axes, int64_t tile);
  void move_along(const Tiling::Axis& axis, Range range);
  void forget_stale_results();

  int64_t count_over(BoxAxes axes) const;
  PerAxis extents_over(BoxAxes axes) const;
  PerAxis dense_strides(BoxAxes axes) const;
  bool is_dense(const PerAxis& strides, BoxAxes axes) const;

  const Address& address(loops::Value value);
  Address compute_address(loops::Value value);
  void add_terms(const loops::Instruction& sum, Address& result);
  bool is_reached(const loops::Instruction& instruction);
  void check_indices();
  size_t piece_of(const loops::Instruction& instruction);
  // A result that is computed now goes to `target`, unless that is null. Later steps may read it there, since
  // no element of an output is stored twice.
  View view(loops::Value value, std::byte* target = nullptr);
  const std::byte* result(int step, std::byte* target = nullptr);
  const std::byte* compute_result(const Step& step, std::byte* out);
  View rows_of(int step);
  void evaluate(const Step& step, std::byte* out);
  void evaluate_by_rows(const Step& step, std::byte* out);
  void write(loops::Value value, BoxAxes spans, const Strided<std::byte>& to);
  void write(const loops::Store& store);
  void store_points();

  std::byte* scratch(int index) const { return buffers_ + index * program_.scratch_bytes(); }
  const std::byte* reduce_tile(const Step& step);
  void accumulate(const Step& step, std::byte* sum, const std::byte* terms, bool is_first) const;

  const TileProgram& program_;
  const loops::Nest& nest_;
  const Call& call_;
  std::byte* const buffers_;
  Address* const addresses_;         // By value.
  const std::byte** const results_;  // By step. Null if it must be computed.

  std::array<int64_t, loops::kMostAxes> origin_{};
  PerAxis extents_{1, 1, 1, 1};
  int64_t moves_ = 1;
  loops::AxisSet moved_ = 0;
  BoxAxes resized_ = 0;
  const std::byte* first_input_ = nullptr;  // The tile of input 0, if it is not in the Call.
};

}  // namespace graven::dnn::cpu
