#pragma once

#include <span>
#include "runtime/planning/stage_graph.h"

namespace graven::runtime {

// Groups the open vertices of a stage into regions that `accepts` takes, each to run as one fused loop in the
// place of its last vertex. Every open vertex is in a region, if only by itself. One that merely moves or
// casts may be in several, and then has no result in memory.
std::vector<dnn::Match> grow_regions(const Schedule& schedule, const StageGraph& graph,
                                     const std::vector<bool>& is_open,
                                     FunctionRef<bool(const dnn::Match&)> accepts);

// Equal for regions that are wired alike from nodes of the same classes, or with `by_twins` of twin classes.
std::vector<size_t> form_of(const StageGraph& graph, const dnn::Match& region, bool by_twins);

}  // namespace graven::runtime
