#pragma once

#include "dnn/cuda/attention/attention.h"

// The steps around the two GEMMs of one head, whose operands are dense matrices of float32.
namespace graven::dnn::cuda {

void widen_rows(const Queue& queue, DType dtype, const void* from, int64_t start, int64_t stride,
                int64_t rows, int64_t size, float* to);
// Turns the products of queries and keys into weights.
void weigh_scores(const Queue& queue, const Attention& attention, int64_t n, int64_t head, float* scores);
void store_head(const Queue& queue, const Attention& attention, int64_t n, int64_t head,
                const float* results);

}  // namespace graven::dnn::cuda
