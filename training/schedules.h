#pragma once

#include "graph/graph.h"

// Learning rates that follow the count of steps. Each is a float64 scalar.
namespace graven::training {

inline constexpr std::string_view kStepCounter = "optimizer.steps";

// How many runs have come before this one. A graph has one such state, made on the first call.
Var steps_taken(Graph& graph);

// The rate rises from 0 to `peak` in `warmup` steps, falls to `last` at step `steps`, and stays there.
struct Schedule {
  double peak = 0;
  int64_t steps = 0, warmup = 0;
  double last = 0;
};

Var linear_schedule(Graph& graph, const Schedule& schedule);
Var cosine_schedule(Graph& graph, const Schedule& schedule);
// The rate is multiplied by `factor` after each `period` steps.
Var step_schedule(Graph& graph, double rate, int64_t period, double factor);

}  // namespace graven::training
