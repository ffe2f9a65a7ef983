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

std::optional<int64_t> offset_of_part(const dnn::Problem& concat, size_t input) {
  if (dnn::split_at(concat.outputs[0].shape, concat.as<opr::Concat>()->axis).outer > 1) return std::nullopt;
  int64_t offset = 0;
  for (const TensorDesc& part : std::span(concat.inputs).first(input)) offset += part.bytes();
  return offset;
}

std::optional<int64_t> offset_of_range(const dnn::Problem& move) {
  const dnn::Indexer source = dnn::loops::strided_move(move).value();
  return source.is_contiguous() ? std::optional(source.start * size_of(move.inputs[0].dtype)) : std::nullopt;
}

std::optional<int64_t> offset_of(const Alias& alias, const Step& step, const dnn::Device& device) {
  if (!step.bound->kernel) return std::nullopt;
  std::optional<int64_t> offset;
  switch (alias.kind) {
    case Kind::Overwritten: return may_overwrite(step, alias.input) ? std::optional(0) : std::nullopt;
    case Kind::Part: offset = offset_of_part(step.bound->problem, alias.input); break;
    case Kind::Range: offset = offset_of_range(step.bound->problem); break;
  }
  return offset && (device.is_host() || *offset % ArenaPlanner::kCacheLine == 0) ? offset : std::nullopt;
}

// Goes through the steps in order. A root is a storage that lies within no other, so far.
class AliasFinder {
 public:
  AliasFinder(const Model& model, const Steps& steps) : model_(model), steps_(steps) {
    for (size_t index = 0; index < steps.size(); ++index) {
      for (size_t storage : steps[index].wiring->inputs) facts_[storage].last_use = index;
      for (size_t storage : steps[index].wiring->outputs)
        facts_[storage] = {.last_use = index, .is_temporary = !model.schedule().outlives_stage(storage)};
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
    std::optional<size_t> within;
  };

  size_t root_of(size_t storage) {
    const size_t asked = storage;
    while (const std::optional<size_t> within = facts_[storage].within) storage = *within;
    if (storage != asked) facts_[asked].within = storage;
    return storage;
  }

  Alias tie(Kind kind, size_t step, size_t input) const {
    const size_t read = steps_[step].wiring->inputs[input];
    const size_t written = steps_[step].wiring->outputs[0];
    return kind == Kind::Range ? Alias{kind, written, read, step, input}
                               : Alias{kind, read, written, step, input};
  }

  bool is_possible(const Alias& alias) {
    const Facts& facts = facts_[alias.storage];
    return facts.is_temporary && !facts.within && alias.within != Wiring::kNoStorage &&
           offset_of(alias, steps_[alias.step], model_.device());
  }

  void add(const Alias& alias) {
    size_t& last_use = facts_[root_of(alias.within)].last_use;
    last_use = std::max(last_use, facts_[alias.storage].last_use);
    facts_[alias.storage].within = alias.within;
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
      if (takes_all || (steps_[step].bound->kernel->may_overwrite(input) && is_possible(alias))) add(alias);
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
    const std::optional<int64_t> offset = offset_of(alias, steps[alias.step], device);
    if (!offset) return std::nullopt;
    offsets.push_back(*offset);
  }
  return offsets;
}

}  // namespace graven::runtime
