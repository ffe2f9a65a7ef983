#pragma once

#include <optional>

#include "compiler/samples.h"

namespace graven::compiler {

// How far a node's result moves when it alone is quantised: the relative L2 error.
struct NodeLoss {
  std::string node;
  double error;
};

std::string name_in_reports(const Node& node);

struct Calibration {
  std::optional<Samples> samples;
  double percentile = 100;  // Of each tensor's values that its quantised values span; 100 is min-max.
  std::vector<std::string> keep_float;  // Names of nodes.
  std::function<void(int64_t done, int64_t total)> progress;
  std::function<void(const std::vector<NodeLoss>& worst_first)> report;
};

// Quantises the convolutions and MatMuls with constant float32 weights: those per channel and around zero,
// and their operands per tensor, on the ranges that the samples reach.
GraphPtr calibrate(const Graph& graph, const Calibration& calibration);

}  // namespace graven::compiler
