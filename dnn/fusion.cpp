#include "dnn/fusion.h"
#include <algorithm>

namespace graven::dnn {

Problem Fusion::as_problem() const {
  Problem whole{.op = parts[0].op, .param = parts[0].param, .device = parts[0].device};
  whole.has_rectified_input = parts[0].has_rectified_input;
  for (const Problem& part : parts) {
    whole.inputs.insert(whole.inputs.end(), part.inputs.begin(), part.inputs.end());
    whole.constants.insert(whole.constants.end(), part.constants.begin(), part.constants.end());
  }
  for (size_t part : kept) whole.outputs.push_back(parts[part].outputs[0]);
  whole.outputs.insert(whole.outputs.end(), parts.back().outputs.begin(), parts.back().outputs.end());
  return whole;
}

std::string Fusion::key() const {
  return join(parts, " + ", [](const Problem& part) { return part.key(); });
}

bool Dag::is_within_reach(const Reader& reader) const {
  return !reader.reads_view && reader.node < root_ + kMostNodes && nodes_[reader.node].problem != nullptr;
}

std::vector<Dag::Reader> Dag::readers(size_t node) const {
  std::vector<Reader> near;
  for (const Reader& reader : nodes_[node].readers) {
    if (is_within_reach(reader)) near.push_back(reader);
  }
  return near;
}

std::optional<size_t> Dag::next_on_path(size_t node, const Link& link) const {
  for (const Reader& reader : nodes_[node].readers) {
    if (reader.input == 0 && is_within_reach(reader) && link.accepts((*this)[reader.node]))
      return reader.node;
  }
  return std::nullopt;
}

Match Dag::path(std::initializer_list<Link> links) const {
  if (!links.begin()->accepts((*this)[root_])) return {};
  Match match;
  size_t node = root_;
  for (const Link* link = links.begin(); link + 1 != links.end(); ++link) {
    const std::optional<size_t> next = next_on_path(node, link[1]);
    if (!next) return {};
    if (link->is_kept) match.kept.push_back(match.nodes.size());
    match.nodes.push_back(node);
    node = *next;
  }
  match.nodes.push_back(node);
  // A later node may also read one further back, as a residual connection does.
  const auto is_on_path = [&](const Reader& reader) {
    return std::ranges::count(match.nodes, reader.node) > 0;
  };
  for (size_t member : match.nodes) {
    if (std::ranges::count_if(nodes_[member].readers, is_on_path) > 1) return {};
  }
  return match;
}

bool Dag::can_fuse(const Match& match) const {
  const auto is_free = [&](size_t node) { return nodes_[node].problem != nullptr; };
  if (!std::ranges::all_of(match.nodes, is_free)) return false;
  for (size_t part = 0; part + 1 < match.nodes.size(); ++part) {
    const Node& node = nodes_[match.nodes[part]];
    const bool is_kept = std::ranges::count(match.kept, part) > 0;
    if (is_kept ? node.problem->outputs.size() > 1 : node.is_read_later) return false;
    for (const Reader& reader : node.readers) {
      const bool is_inside = std::ranges::count(match.nodes, reader.node) > 0;
      const bool is_served = is_inside ? !reader.reads_view : is_kept && reader.node > match.nodes.back();
      if (!is_served) return false;
    }
  }
  return true;
}

Fusion Dag::fusion_of(const Match& match) const {
  Fusion fusion{.kept = match.kept};
  for (size_t node : match.nodes) {
    const size_t first_input = fusion.sources.size();
    fusion.sources.resize(first_input + (*this)[node].inputs.size());
    for (size_t earlier = 0; earlier < fusion.parts.size(); ++earlier) {
      for (const Reader& reader : nodes_[match.nodes[earlier]].readers) {
        if (reader.node == node) fusion.sources[first_input + reader.input] = earlier;
      }
    }
    fusion.parts.push_back((*this)[node]);
  }
  return fusion;
}

Match FusionRule::fusible_match(const Dag& dag) const {
  Match found = match(dag);
  if (!found || !dag.can_fuse(found)) return {};
  const auto has_rare_dtype = [&](size_t node) { return dag[node].has_rare_dtype(); };
  return takes_rare_dtypes || std::ranges::none_of(found.nodes, has_rare_dtype) ? found : Match();
}

FusionRules rooted_at(std::initializer_list<std::string_view> operators, const FusionRules& rules) {
  FusionRules all;
  for (std::string_view op : operators) {
    for (const FusionRule& rule : rules) all.emplace_back(rule).op = op;
  }
  return all;
}

}  // namespace graven::dnn
