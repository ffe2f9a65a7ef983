#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>
#include "dnn/algorithm.h"

// Fusion that depends on the device and the shapes. It happens when a plan is made, and leaves no trace in a
// file.
namespace graven::dnn {

// Problems that one kernel runs. Its Call has the inputs of all parts, in order, except that those from
// another part have no address. Its outputs are the kept results, then those of the last part.
struct Fusion {
  std::vector<Problem> parts;
  // For each input of the Call, the part whose output 0 it is.
  std::vector<std::optional<size_t>> sources;
  std::vector<size_t> kept;  // Parts before the last whose output 0 is also written.

  const Problem& operator[](size_t part) const { return parts[part]; }
  // The operands of the Call, under the operator of the first part.
  Problem as_problem() const;
  std::string key() const;
};

// The nodes of a Dag that a rule takes.
struct Match {
  std::vector<size_t> nodes;  // In order, from the root on. Empty if the rule does not apply.
  std::vector<size_t> kept;   // As in Fusion.

  explicit operator bool() const { return !nodes.empty(); }
  auto operator<=>(const Match&) const = default;
};

// A node that has no kernel yet, the root, and the few that follow it in the order of execution.
class Dag {
 public:
  static constexpr size_t kMostNodes = 8;

  struct Reader {
    size_t node, input;
    bool reads_view;  // Under another shape.
  };
  struct Node {
    const Problem* problem = nullptr;  // Null if no rule may take it.
    std::vector<Reader> readers;       // Of output 0.
    bool is_read_later = false;        // By the caller, or by none of these nodes.
  };
  // One node of a path.
  struct Link {
    bool (*accepts)(const Problem&);
    bool is_kept = false;
  };

  // The root has a problem. Nodes go by their places in the whole list.
  Dag(std::span<const Node> nodes, size_t root) : nodes_(nodes), root_(root) {}

  size_t root() const { return root_; }
  const Problem& operator[](size_t node) const { return *nodes_[node].problem; }
  // The nodes within reach that read output 0 of this one as it is.
  std::vector<Reader> readers(size_t node) const;
  // A path from the root, on which each node reads the one before as input 0, and as no other.
  Match path(std::initializer_list<Link> links) const;

  // Whether one kernel can run in the place of the match's last node: nothing else needs a result that it
  // does not keep, or needs one before then.
  bool can_fuse(const Match& match) const;
  Fusion fusion_of(const Match& match) const;

 private:
  bool is_within_reach(const Reader& reader) const;
  std::optional<size_t> next_on_path(size_t node, const Link& link) const;

  std::span<const Node> nodes_;
  size_t root_;
};

struct FusionRule {
  std::string_view op;  // Of the root.
  std::string_view name;
  // The nodes that its kernel supports.
  Match (*match)(const Dag& dag);
  // Null if it does not take them after all.
  KernelPtr (*create)(const Fusion& fusion);
  // Whether it should beat its parts, where nothing has been timed. Null for always.
  bool (*pays)(const Fusion& fusion) = nullptr;
  bool takes_rare_dtypes = false;  // As in Algorithm. A region asks its device instead.

  // The match, if one kernel of this rule may run it.
  Match fusible_match(const Dag& dag) const;
};

// Of those that match at a root, the first that pays is taken.
using FusionRules = std::vector<FusionRule>;

// The rules once for each operator.
FusionRules rooted_at(std::initializer_list<std::string_view> operators, const FusionRules& rules);

}  // namespace graven::dnn
