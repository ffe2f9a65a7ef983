// All samples descend all trees together, a level at a time, by gathers from tables of the nodes. Every test
// is restated as `feature <= threshold`, and a leaf leads back to itself.
#include <algorithm>
#include <cmath>

#include "importer/converters/ml/family.h"
#include "importer/converters/ml/scores.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"
#include "opr/source.h"

namespace graven::importer::ml {
namespace {

constexpr int kMostLevels = 1024;
constexpr int64_t kMostValues = 1 << 28;

struct Split {
  int64_t feature;
  double threshold;
  size_t low, high;  // The next nodes.
  bool is_nan_low;
};

// The largest number of this type that is below `value`, or else one that nothing is at most.
double just_below(double value, DType dtype) {
  if (value == -INFINITY) return NAN;
  if (dtype == DType::Float64) return std::nextafter(value, -double{INFINITY});
  const auto nearest = static_cast<float>(value);
  return nearest < value ? nearest : std::nextafter(nearest, -INFINITY);
}

double at_or_below(double value, DType dtype) {
  return dtype == DType::Float64 || static_cast<float>(value) == value ? value : just_below(value, dtype);
}

class Forest {
 public:
  Forest(NodeContext& node, DType dtype) : dtype_(dtype) {
    node.ignore("nodes_hitrates");
    node.ignore("nodes_hitrates_as_tensor");
    const auto modes = node.required<std::vector<std::string>>("nodes_modes");
    const auto one_each = [&](auto values, std::string_view name) {
      require(values.size() == modes.size(), "{} has {} entries for {} nodes", name, values.size(),
              modes.size());
      return values;
    };
    const auto column = [&](std::string_view name) { return one_each(node.integers(name), name); };
    const Shape trees = column("nodes_treeids"), ids = column("nodes_nodeids"),
                features = column("nodes_featureids");
    const Shape if_true = column("nodes_truenodeids"), if_false = column("nodes_falsenodeids");
    const std::vector<double> values = one_each(reals(node, "nodes_values"), "nodes_values");
    constexpr std::string_view kNanIsTrue = "nodes_missing_value_tracks_true";
    const Shape nan_is_true = node.integers(kNanIsTrue).empty() ? Shape(modes.size()) : column(kNanIsTrue);

    std::set<int64_t> begun;
    for (size_t i = 0; i < modes.size(); ++i) {
      require(places_.emplace(std::pair(trees[i], ids[i]), i).second, "tree {} has node {} twice", trees[i],
              ids[i]);
      if (begun.insert(trees[i]).second) roots_.push_back(i);
      splits_.push_back({.low = i, .high = i});
    }
    for (size_t i = 0; i < modes.size(); ++i) {
      if (modes[i] == "LEAF") continue;
      require(features[i] >= 0 && features[i] < kMostValues, "a node tests feature {}", features[i]);
      const Split test{features[i], values[i], place_of(trees[i], if_true[i]),
                       place_of(trees[i], if_false[i]), nan_is_true[i] != 0};
      const Split split = restated(modes[i], test);
      require(!split.is_nan_low || !std::isnan(split.threshold), "a node's threshold is {}", values[i]);
      splits_[i] = split;
    }
  }

  int64_t size() const { return std::ssize(splits_); }
  size_t place_of(int64_t tree, int64_t id) const {
    const auto found = places_.find({tree, id});
    require(found != places_.end(), "tree {} has no node {}", tree, id);
    return found->second;
  }

  // The place of the leaf that each row of x reaches in each tree.
  Var leaves(Var x) const {
    using enum ElemwiseMode;
    Graph& graph = x.graph();
    std::vector<int32_t> columns, children;
    std::vector<double> thresholds;
    for (const Split& split : splits_) {
      columns.push_back(static_cast<int32_t>(2 * split.feature + (split.is_nan_low ? 1 : 0)));
      thresholds.push_back(split.threshold);
      children.insert(children.end(), {static_cast<int32_t>(split.high), static_cast<int32_t>(split.low)});
    }
    const auto table = [&](const std::vector<int32_t>& values) {
      return opr::constant(graph, Tensor::of({std::ssize(values)}, values));
    };
    const Var column_of = table(columns), child_of = table(children);
    const Var threshold_of = vector_of(graph, thresholds, dtype_);
    // Each feature as it is, and with NaN below all else.
    const Var given = opr::unsqueeze(x, {2});
    const Var lowered = opr::where(opr::elemwise(Equal, {given, given}), given, -double{INFINITY});
    const Var both = opr::reshape(opr::concat({given, lowered}, 2), {x.shape()[0], 2 * x.shape()[1]});

    Var at = opr::broadcast_to(table({roots_.begin(), roots_.end()}), {x.shape()[0], std::ssize(roots_)});
    for (int level = count_levels(); level > 0; --level) {
      const Var value = opr::gather_elements(both, opr::gather(column_of, at), 1);
      const Var is_low = opr::elemwise(LessEqual, {value, opr::gather(threshold_of, at)});
      at = opr::gather(child_of, at + at + opr::cast(is_low, DType::Int32));
    }
    return at;
  }

 private:
  // In `test`, low stands for true.
  Split restated(const std::string& mode, Split test) {
    const bool is_negated = mode == "BRANCH_GT" || mode == "BRANCH_GTE" || mode == "BRANCH_NEQ";
    if (is_negated) {
      std::swap(test.low, test.high);
      test.is_nan_low = !test.is_nan_low && mode != "BRANCH_NEQ";
    }
    const double below = just_below(test.threshold, dtype_);
    test.threshold = at_or_below(test.threshold, dtype_);
    if (mode == "BRANCH_LT" || mode == "BRANCH_GTE") {
      test.threshold = below;
    } else if (mode == "BRANCH_EQ" || mode == "BRANCH_NEQ") {
      splits_.push_back({test.feature, below, test.high, test.low, false});
      test.low = splits_.size() - 1;
    } else {
      require(mode == "BRANCH_LEQ" || mode == "BRANCH_GT", "the mode '{}' is not supported", mode);
    }
    return test;
  }

  // Branches may share their subtrees.
  int count_levels() const {
    std::vector<size_t> level = roots_;
    for (int levels = 0; levels <= kMostLevels; ++levels) {
      std::set<size_t> next;
      for (size_t place : level) {
        const Split& split = splits_[place];
        if (split.low != place || split.high != place) next.insert({split.low, split.high});
      }
      if (next.empty()) return levels;
      level.assign(next.begin(), next.end());
    }
    fail("a tree has a cycle, or more than {} levels", kMostLevels);
  }

  DType dtype_;
  std::map<std::pair<int64_t, int64_t>, size_t> places_;  // By tree and id.
  std::vector<size_t> roots_;
  std::vector<Split> splits_;
};

// `count` scores for each sample, from the attributes whose names start with `prefix`.
Var forest_scores(NodeContext& node, const std::string& prefix, int64_t count, schema::ReduceMode aggregate) {
  const Var x = samples(node);
  const Forest forest(node, x.dtype());
  require(forest.size() > 0 && count > 0 && count <= kMostValues / forest.size(),
          "it has {} scores and {} nodes", count, forest.size());
  const Shape trees = node.integers(prefix + "_treeids"), ids = node.integers(prefix + "_nodeids");
  const Shape scores = node.integers(prefix + "_ids");
  const std::vector<double> weights = reals(node, prefix + "_weights");
  require(trees.size() == weights.size() && ids.size() == weights.size() && scores.size() == weights.size(),
          "the attributes {}_* differ in length", prefix);
  std::vector<double> values(forest.size() * count);
  for (size_t i = 0; i < weights.size(); ++i) {
    require(scores[i] >= 0 && scores[i] < count, "a leaf adds to score {} of {}", scores[i], count);
    values[forest.place_of(trees[i], ids[i]) * count + scores[i]] += weights[i];
  }
  const Var table = opr::reshape(vector_of(node.graph(), values, x.dtype()), {forest.size(), count});
  const Var total = opr::reduce(aggregate, opr::gather(table, forest.leaves(x)), {1});
  const std::vector<double> base = reals(node, "base_values");
  require(base.empty() || std::ssize(base) == count, "it has {} base values for {} scores", base.size(),
          count);
  return base.empty() ? total : total + vector_of(node.graph(), base, x.dtype());
}

Vars regressor(NodeContext& node) {
  using enum schema::ReduceMode;
  const auto aggregate =
      node.choice<schema::ReduceMode>("aggregate_function", {{"SUM", Sum}, {"AVERAGE", Mean}});
  return {transformed(node, forest_scores(node, "target", node.integer("n_targets", 1), aggregate))};
}

// Two classes may share one score, which stands for the second: a probability, or a margin.
Vars classifier(NodeContext& node) {
  const Shape labels = class_labels(node, "classlabels_int64s");
  const bool has_one_score = labels.size() == 2 && std::ranges::all_of(node.integers("class_ids"),
                                                                       [](int64_t id) { return id == 0; });
  Var scores = forest_scores(node, "class", has_one_score ? 1 : std::ssize(labels), schema::ReduceMode::Sum);
  if (has_one_score) {
    const bool is_probability =
        node.text("post_transform", "NONE") == "NONE" &&
        std::ranges::all_of(reals(node, "class_weights"), [](double weight) { return weight >= 0; });
    scores = opr::concat({is_probability ? 1.0 - scores : -scores, scores}, 1);
  }
  return classified(node, scores, labels);
}

}  // namespace

Converters tree_converters() {
  return {{"ai.onnx.ml.TreeEnsembleClassifier", classifier}, {"ai.onnx.ml.TreeEnsembleRegressor", regressor}};
}

}  // namespace graven::importer::ml
