#include "runtime/planning/aliases.h"
#include <unordered_map>
#include "dnn/geometry.h"
#include "dnn/loops/moves.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "runtime/planning/arena_planner.h"

namespace graven::runtime {
namespace {

using Kind = Alias::Kind;

// A range may keep a tensor alive that is up to this many times as large.
constexpr int64_t kMostKeptAlive = 8;

// However often the step reads that input.
bool may_overwrite(const Step& step, size_t input) {
  const BoundKernel& bound = *step.bound;
  const std::vector<size_t>& storages = step.wiring->inputs;
  for (size_t other = 0; other < storages.size(); ++other) {
    if (storages[other] != storages[input]) continue;
    if (!bound.kernel->may_overwrite(other) || bound.problem.inputs[other].bytes() != bound.output_bytes[0])
      return false;
  }
  return true;
}

int64_t bytes_before(const dnn::Problem& concat, size_t input) {
  int64_t bytes = 0;
  for (const TensorDesc& part : std::span(concat.inputs).first(input)) bytes += part.bytes();
  return bytes;
}

std::optional<int64_t> dense_offset_of(const Alias& alias, const dnn::Problem& move) {
  if (alias.kind == Kind::Part) {
    const bool is_contiguous = dnn::split_at(move.outputs[0].shape, move.as<opr::Concat>()->axis).outer <= 1;
    return is_contiguous ? std::optional(bytes_before(move, alias.input)) : std::nullopt;
  }
  const dnn::Indexer source = dnn::loops::strided_move(move).value();
  return source.is_contiguous() ? std::optional(source.start * size_of(move.inputs[0].dtype)) : std::nullopt;
}

// Where a tensor lies that is the same columns of each row of another.
struct Columns {
  int64_t offset, length, row_stride;  // In elements.
};

std::optional<Columns> columns_of(const Alias& alias, const dnn::Problem& move) {
  const bool is_part = alias.kind == Kind::Part;
  const TensorDesc& narrow = is_part ? move.inputs[alias.input] : move.outputs[0];
  const TensorDesc& wide = is_part ? move.outputs[0] : move.inputs[0];
  if (narrow.shape.empty() || narrow.count() == 0 || wide.count() >= dnn::RowStrides::kMostElements)
    return std::nullopt;
  const int64_t length = narrow.shape.back();
  const int64_t rows = narrow.count() / length;
  if (is_part) {
    if (move.as<opr::Concat>()->axis != std::ssize(wide.shape) - 1) return std::nullopt;
    return Columns{bytes_before(move, alias.input) / size_of(wide.dtype) / rows, length, wide.shape.back()};
  }
  const dnn::Indexer source = dnn::loops::strided_move(move).value();
  if (source.rank != 2 || source.extents[1] != length || source.strides[1] != 1 || source.strides[0] < length)
    return std::nullopt;
  return Columns{source.start, length, source.strides[0]};
}

// Whether the step has the storage as its input 0 or its output 0 alone, with rows of this length.
bool can_stride(const Step& step, size_t storage, int64_t length) {
  const BoundKernel& bound = *step.bound;
  if (!bound.kernel || bound.fusion || !bound.kernel->takes_row_strides()) return false;
  const Wiring& wiring = *step.wiring;
  if (wiring.outputs[0] == storage) return bound.problem.outputs[0].shape.back() == length;
  return wiring.inputs[0] == storage && std::ranges::count(wiring.inputs, storage) == 1 &&
         bound.problem.inputs[0].shape.back() == length;
}

std::optional<int64_t> strided_offset_of(const Alias& alias, const Steps& steps) {
  const dnn::Problem& move = steps[alias.step].bound->problem;
  const std::optional<Columns> columns = columns_of(alias, move);
  if (!columns || columns->row_stride != alias.row_stride) return std::nullopt;
  const int64_t element_bytes = size_of(move.outputs[0].dtype);
  const auto is_aligned = [&](int64_t elements) {
    return elements * element_bytes % dnn::RowStrides::kAlignment == 0;
  };
  const auto is_able = [&](size_t user) { return can_stride(steps[user], alias.storage, columns->length); };
  if (!is_aligned(columns->offset) || !is_aligned(columns->row_stride) ||
      !std::ranges::all_of(alias.users, is_able))
    return std::nullopt;
  return columns->offset * element_bytes;
}

std::optional<int64_t> offset_of(const Alias& alias, const Steps& steps, const dnn::Device& device) {
  const Step& step = steps[alias.step];
  if (!step.bound->kernel) return std::nullopt;
  if (alias.kind == Kind::Overwritten)
    return may_overwrite(step, alias.input) ? std::optional(0) : std::nullopt;
  if (alias.row_stride != 0) return strided_offset_of(alias, steps);
  const std::optional<int64_t> offset = dense_offset_of(alias, step.bound->problem);
  return offset && (device.is_host() || *offset % ArenaPlanner::kCacheLine == 0) ? offset : std::nullopt;
}

// Goes through the steps in order. A root is a storage that lies within no other, so far.
class AliasFinder {
 public:
  AliasFinder(const Model& model, const Steps& steps) : model_(model), steps_(steps) {
    for (size_t index = 0; index < steps.size(); ++index) {
      for (size_t storage : steps[index].wiring->inputs) {
        facts_[storage].last_use = index;
        facts_[storage].users.push_back(index);
      }
      for (size_t storage : steps[index].wiring->outputs)
        facts_[storage] = {
            .last_use = index, .is_temporary = !model.schedule().outlives_stage(storage), .users = {index}};
    }
  }

  Aliases find() {
    for (size_t index = 0; index < steps_.size(); ++index) {
      const BoundKernel& bound = *steps_[index].bound;
      if (!bound.kernel || bound.fusion) continue;
      if (bound.problem.is<opr::Concat>()) {
        place_parts(index);
      } else if (!bound.problem.is<opr::Slice, opr::Transpose, opr::Broadcast>() || !place_range(index)) {
        overwrite_an_input(index);
      }
    }
    Aliases aliases(within_later_.rbegin(), within_later_.rend());
    aliases.insert(aliases.end(), within_earlier_.begin(), within_earlier_.end());
    return aliases;
  }

 private:
  struct Facts {
    size_t last_use = 0;        // Of a root, also by way of what lies within it.
    bool is_temporary = false;  // Only this stage sees it.
    std::vector<size_t> users;  // The steps that write or read it.
    std::optional<size_t> within;
    bool holds_another = false;
  };

  size_t root_of(size_t storage) {
    const size_t asked = storage;
    while (const std::optional<size_t> within = facts_[storage].within) storage = *within;
    if (storage != asked) facts_[asked].within = storage;
    return storage;
  }

  // Dense, unless only a stride can make it so.
  Alias tie(Kind kind, size_t step, size_t input) {
    const size_t read = steps_[step].wiring->inputs[input];
    const size_t written = steps_[step].wiring->outputs[0];
    Alias alias = kind == Kind::Range ? Alias{kind, written, read, step, input}
                                      : Alias{kind, read, written, step, input};
    const dnn::Problem& move = steps_[step].bound->problem;
    if (kind == Kind::Overwritten || dense_offset_of(alias, move)) return alias;
    if (const std::optional<Columns> columns = columns_of(alias, move)) {
      alias.row_stride = columns->row_stride;
      alias.users = facts_[alias.storage].users;
      std::erase(alias.users, step);
    }
    return alias;
  }

  bool is_possible(const Alias& alias) {
    const Facts& facts = facts_[alias.storage];
    return facts.is_temporary && !facts.within && alias.within != Wiring::kNoStorage &&
           (alias.row_stride == 0 || !facts.holds_another) && offset_of(alias, steps_, model_.device());
  }

  void add(const Alias& alias) {
    size_t& last_use = facts_[root_of(alias.within)].last_use;
    last_use = std::max(last_use, facts_[alias.storage].last_use);
    facts_[alias.storage].within = alias.within;
    facts_[alias.within].holds_another = true;
    (alias.kind == Kind::Range ? within_earlier_ : within_later_).push_back(alias);
  }

  // If some part must be copied, the others are placed only where the kernel leaves them be.
  void place_parts(size_t step) {
    const std::vector<size_t>& parts = steps_[step].wiring->inputs;
    bool takes_all = true;
    for (size_t input = 0; input < parts.size() && takes_all; ++input)
      takes_all = is_possible(tie(Kind::Part, step, input)) && std::ranges::count(parts, parts[input]) == 1;
    for (size_t input = 0; input < parts.size(); ++input) {
      const Alias alias = tie(Kind::Part, step, input);
      if (takes_all ||
          (alias.row_stride == 0 && steps_[step].bound->kernel->may_overwrite(input) && is_possible(alias)))
        add(alias);
    }
  }

  bool place_range(size_t step) {
    const Alias alias = tie(Kind::Range, step, 0);
    if (!is_possible(alias)) return false;
    const BoundKernel& bound = *steps_[step].bound;
    const Facts& root = facts_[root_of(alias.within)];
    const bool lives_anyway = !root.is_temporary || root.last_use >= facts_[alias.storage].last_use;
    if (!lives_anyway && bound.problem.inputs[0].bytes() > kMostKeptAlive * bound.output_bytes[0])
      return false;
    add(alias);
    return true;
  }

  void overwrite_an_input(size_t step) {
    const std::vector<size_t>& inputs = steps_[step].wiring->inputs;
    for (size_t input = 0; input < inputs.size(); ++input) {
      const Alias alias = tie(Kind::Overwritten, step, input);
      const auto lies_within = [&](size_t other) {
        return other != alias.storage && root_of(other) == alias.storage;
      };
      if (facts_[alias.storage].last_use == step && is_possible(alias) &&
          std::ranges::none_of(inputs, lies_within))
        return add(alias);
    }
  }

  const Model& model_;
  const Steps& steps_;
  std::unordered_map<size_t, Facts> facts_;  // By storage.
  Aliases within_later_, within_earlier_;
};

}  // namespace

Aliases find_aliases(const Model& model, const Steps& steps) {
  return AliasFinder(model, steps).find();
}

std::optional<Shape> offsets_of(const Aliases& aliases, const Steps& steps, const dnn::Device& device) {
  Shape offsets;
  offsets.reserve(aliases.size());
  for (const Alias& alias : aliases) {
    const std::optional<int64_t> offset = offset_of(alias, steps, device);
    if (!offset) return std::nullopt;
    offsets.push_back(*offset);
  }
  return offsets;
}

}  // namespace graven::runtime
