#pragma once

#include "dnn/cpu/loops/formulas.h"
#include "dnn/cpu/loops/primitives.h"
#include "dnn/cpu/loops/tiling.h"

namespace graven::dnn::cpu {

// A nest as operations on whole tiles. Each step gives a dense array over just those axes of the tile that it
// needs, and has a buffer for it. Loads, literals and choices need no step: they are strided views. Nor does
// an instruction that a formula or a reduction takes in.
class TileProgram {
 public:
  static constexpr int kNoStep = -1;

  enum class Kind : uint8_t {
    Pack,     // The view of `value`, copied unless it is dense already.
    Fill,     // `value`, which is the same throughout a tile, spread over a strip.
    Count,    // The index `value`, as int64.
    Apply,    // `primitive` of the operands.
    Formula,  // `formula` of the operands. Those that are a Pack are not copied if their rows are long.
    Strips,   // `primitive` of the operands, some of which lack the inner axes.
    Reduce,   // operands[0] over a line, by `primitive`. operands[1] may be the factors of `reduce_rows`.
  };

  struct Step {
    Kind kind;
    loops::Value value;
    BoxAxes spans;
    loops::AxisSet axes;  // Those that it depends on.
    int64_t size;         // Of an element.
    std::array<int, Formula::kMostOperands> operands{kNoStep, kNoStep, kNoStep, kNoStep};
    Primitive primitive;
    FormulaFunction formula = nullptr;
    RowReduction reduce_rows = nullptr;
    int64_t buffer = 0;  // In bytes from the first. That of a Reduce has room for two results.
    int readers = 0;
    BoxAxes rows = 0;           // Of Strips: the axes that all operands have.
    bool reduces_rows = false;  // Of Reduce: whether `reduce_rows` takes all axes at once.
  };

  explicit TileProgram(loops::Nest nest);

  const loops::Nest& nest() const { return nest_; }
  const Tiling& tiling() const { return tiling_; }
  const std::vector<Step>& steps() const { return steps_; }
  // Each pass over a line takes the reductions that need only those of earlier ones. They are given as steps.
  const std::vector<std::vector<int>>& passes() const { return passes_; }
  // How many passes must have ended for the value to be known.
  size_t passes_before(loops::Value value) const { return passes_before_[value]; }
  bool is_for_line(const loops::Store& store) const {
    return (nest_[store.offset].axes & nest_.reduced) == 0;
  }
  // Whether the last pass also stores what is for each point, since none of that needs its reductions.
  bool stores_early() const { return stores_early_; }
  const std::vector<loops::Value>& gathered_indices() const { return gathered_indices_; }
  // kNoStep for a view.
  int step_of(loops::Value value) const { return steps_of_values_[value]; }
  const std::byte* literal(loops::Value value) const;

  // Two buffers that any reduction may use lie at the start, each this large.
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t buffer_bytes() const { return buffer_bytes_; }

 private:
  int add(const Step& step);
  int dense(loops::Value value, BoxAxes spans);
  void count_reader(loops::Value value);
  int step_for(loops::Value value);
  int compile(loops::Value value);
  int compute(Step step);
  std::optional<ElemwiseMode> mode_within(const Step& step, loops::Value operand) const;
  int evaluate(Step step, FormulaFunction formula, std::span<const loops::Value> operands);
  int apply(Step step, std::span<const loops::Value> operands);
  int reduce(Step step);
  int64_t row_length(BoxAxes rows, BoxAxes spans) const;
  BoxAxes spans_of(loops::Value value) const { return tiling_.in_box(nest_[value].axes); }
  int cast(const Step& result, loops::Value operand);
  void list_passes();
  void place_buffers();

  loops::Nest nest_;
  Tiling tiling_;
  std::vector<Step> steps_;
  std::vector<int> steps_of_values_;
  std::vector<std::vector<int>> passes_;
  std::vector<size_t> passes_before_;
  bool stores_early_ = false;
  std::vector<int> uses_;  // By value.
  std::vector<loops::Value> gathered_indices_;
  Shape literals_;  // By value, as they are stored.
  int64_t scratch_bytes_ = 0, buffer_bytes_ = 0;
};

}  // namespace graven::dnn::cpu
