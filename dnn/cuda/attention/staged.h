#pragma once

#include "dnn/cuda/attention/attention.h"

// The steps around the two GEMMs of some heads, whose operands are dense matrices of float32.
namespace graven::dnn::cuda {

// Counted through the whole batch.
struct Heads {
  int first, count;
};

void widen_queries(const Queue& queue, const Attention& attention, Heads heads, float* to);
void widen_keys(const Queue& queue, const Attention& attention, Heads heads, float* to);
void widen_values(const Queue& queue, const Attention& attention, Heads heads, float* to);
// Turns the products of queries and keys into weights.
void weigh_scores(const Queue& queue, const Attention& attention, Heads heads, float* scores);
void store_heads(const Queue& queue, const Attention& attention, Heads heads, const float* results);

}  // namespace graven::dnn::cuda
