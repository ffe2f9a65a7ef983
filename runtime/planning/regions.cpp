#include "runtime/planning/regions.h"
#include <algorithm>
#include <set>
#include <unordered_set>

namespace graven::runtime {
namespace {

constexpr size_t kMostVertices = 48;
constexpr size_t kMostCopies = 4;
constexpr size_t kLongestNorm = 5;  // With its transposes.

// A vertex and some that lead to it, from the last to the first.
using Chain = std::vector<size_t>;

dnn::Match with_first(dnn::Match region, const Chain& chain, bool keeps_last) {
  region.nodes.insert(region.nodes.begin(), chain.rbegin(), chain.rend());
  for (size_t& part : region.kept) part += chain.size();
  if (keeps_last) region.kept.insert(region.kept.begin(), chain.size() - 1);
  return region;
}

// Goes backwards through the stage, so that the readers of a vertex have their regions when its turn comes.
class Grower {
 public:
  Grower(const Schedule& schedule, const StageGraph& graph, const std::vector<bool>& is_open,
         FunctionRef<bool(const dnn::Match&)> accepts)
      : schedule_(schedule),
        graph_(graph),
        is_open_(is_open),
        accepts_(accepts),
        regions_of_(is_open.size()) {
    for (const StageGraph::Vertex& vertex : graph.vertices)
      read_.insert(vertex.wiring.inputs.begin(), vertex.wiring.inputs.end());
  }

  std::vector<dnn::Match> grow() {
    for (size_t vertex = is_open_.size(); vertex-- > 0;) {
      if (!is_open_[vertex] || !regions_of_[vertex].empty()) continue;
      if (needs_only_first_output(vertex) && (dissolve(vertex) || keep_in_first_reader(vertex))) continue;
      regions_of_[vertex] = {regions_.size()};
      regions_.push_back({{vertex}});
    }
    return std::move(regions_);
  }

 private:
  const std::vector<dnn::Dag::Reader>& readers(size_t vertex) const { return graph_.dag[vertex].readers; }

  const Node& node_of(size_t vertex) const { return *graph_.vertices[vertex].wiring.nodes[0]; }

  bool needs_only_first_output(size_t vertex) const {
    return std::ranges::none_of(
        std::span(graph_.vertices[vertex].wiring.outputs).subspan(1),
        [&](size_t storage) { return read_.contains(storage) || schedule_.outlives_stage(storage); });
  }

  bool is_cheap_to_repeat(size_t vertex) const {
    const Node& node = node_of(vertex);
    return node.inputs.size() <= 1 &&
           (node.type->traits.only_moves || node.type->name == "Cast" || node.type->name == "Broadcast");
  }

  // A later region has a lower number.
  std::set<size_t> regions_of_readers(size_t vertex) const {
    std::set<size_t> regions;
    for (const dnn::Dag::Reader& reader : readers(vertex))
      regions.insert(regions_of_[reader.node].begin(), regions_of_[reader.node].end());
    return regions;
  }

  // Into the regions of all its readers, so that its result is never stored.
  bool dissolve(size_t vertex) {
    const auto is_outside = [&](const dnn::Dag::Reader& reader) { return regions_of_[reader.node].empty(); };
    if (graph_.dag[vertex].is_read_later || std::ranges::any_of(readers(vertex), is_outside)) return false;
    const std::set<size_t> hosts = regions_of_readers(vertex);
    return !hosts.empty() && hosts.size() <= (is_cheap_to_repeat(vertex) ? kMostCopies : 1) &&
           join(vertex, hosts, /*is_kept=*/false);
  }

  // That region then stores its result for the other readers, which must not run before it.
  bool keep_in_first_reader(size_t vertex) {
    const std::set<size_t> hosts = regions_of_readers(vertex);
    if (hosts.empty()) return false;
    const size_t first = *hosts.rbegin();
    const auto is_early = [&](const dnn::Dag::Reader& reader) {
      return regions_of_[reader.node].empty() && reader.node < regions_[first].nodes.back();
    };
    return std::ranges::none_of(readers(vertex), is_early) && join(vertex, {first}, /*is_kept=*/true);
  }

  // Whether the vertex just before it can join a region, and feeds nothing else.
  bool has_private_feeder(size_t vertex) const {
    if (vertex == 0) return false;
    const size_t before = vertex - 1;
    return is_open_[before] && readers(before).size() == 1 && readers(before)[0].node == vertex &&
           !graph_.dag[before].is_read_later && needs_only_first_output(before);
  }

  // From a transpose back to another, if there is a norm between them and all make one loop. Otherwise empty.
  Chain transposed_norm_ending_in(size_t last) const {
    const auto is = [&](size_t vertex, std::string_view name) { return node_of(vertex).type->name == name; };
    if (!is(last, "Transpose")) return {};
    bool has_norm = false;
    for (Chain chain{last}; chain.size() < kLongestNorm && has_private_feeder(chain.back());) {
      const size_t first = chain.emplace_back(chain.back() - 1);
      if (is(first, "Transpose")) return has_norm && accepts_(with_first({}, chain, false)) ? chain : Chain();
      has_norm |= is(first, "LayerNorm");
    }
    return {};
  }

  bool join(size_t vertex, const std::set<size_t>& hosts, bool is_kept) {
    // A region that took only the last transpose would leave the first one to a pass of its own.
    if (const Chain norm = transposed_norm_ending_in(vertex); !norm.empty())
      return hosts.size() == 1 && join_all(hosts, norm, is_kept);
    if (join_all(hosts, {vertex}, is_kept)) return true;
    // A reduction that would cross the layout of a region may fit it together with the transpose before it.
    return has_private_feeder(vertex) && is_cheap_to_repeat(vertex - 1) &&
           join_all(hosts, {vertex, vertex - 1}, is_kept);
  }

  bool join_all(const std::set<size_t>& hosts, const Chain& chain, bool is_kept) {
    std::vector<dnn::Match> grown;
    for (size_t host : hosts) {
      dnn::Match region = with_first(regions_[host], chain, is_kept);
      if (region.nodes.size() > kMostVertices || !accepts_(region)) return false;
      grown.push_back(std::move(region));
    }
    auto next = grown.begin();
    for (size_t host : hosts) regions_[host] = std::move(*next++);
    for (size_t vertex : chain) regions_of_[vertex] = {hosts.begin(), hosts.end()};
    return true;
  }

  const Schedule& schedule_;
  const StageGraph& graph_;
  const std::vector<bool>& is_open_;
  FunctionRef<bool(const dnn::Match&)> accepts_;
  std::unordered_set<size_t> read_;  // Storages.
  std::vector<dnn::Match> regions_;
  std::vector<std::vector<size_t>> regions_of_;  // By vertex.
};

}  // namespace

std::vector<dnn::Match> grow_regions(const Schedule& schedule, const StageGraph& graph,
                                     const std::vector<bool>& is_open,
                                     FunctionRef<bool(const dnn::Match&)> accepts) {
  return Grower(schedule, graph, is_open, accepts).grow();
}

std::vector<size_t> form_of(const StageGraph& graph, const dnn::Match& region, bool by_twins) {
  constexpr size_t kEndOfList = SIZE_MAX;
  std::vector<size_t> form = region.kept;
  for (size_t vertex : region.nodes) {
    const size_t node_class = graph.vertices[vertex].node_class;
    form.insert(form.end(), {kEndOfList, by_twins ? graph.classes[node_class].twin : node_class});
    for (const dnn::Dag::Reader& reader : graph.dag[vertex].readers) {
      const size_t part = std::ranges::find(region.nodes, reader.node) - region.nodes.begin();
      if (part < region.nodes.size()) form.insert(form.end(), {part, reader.input});
    }
  }
  return form;
}

}  // namespace graven::runtime
