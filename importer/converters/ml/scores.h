#pragma once

#include "importer/converter.h"

// What the regressors and classifiers share.
namespace graven::importer::ml {

// An attribute of floats, or its twin NAME_as_tensor. Empty if both are absent.
std::vector<double> reals(NodeContext& node, const std::string& name);
// A constant vector.
Var vector_of(Graph& graph, const std::vector<double>& values, DType dtype = DType::Float32);

// Input 0 with a row for each sample, in float64 if it has that type, and else in float32.
Var samples(NodeContext& node);
// In float32, after the node's post_transform.
Var transformed(NodeContext& node, Var scores);

// From the attribute that lists them as integers.
Shape class_labels(NodeContext& node, std::string_view name);
// The label of each row's highest score, and the transformed scores.
Vars classified(NodeContext& node, Var scores, const Shape& labels);

}  // namespace graven::importer::ml
