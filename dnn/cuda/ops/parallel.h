#pragma once

#include "dnn/cuda/ops/key_sort.h"
#include "dnn/portable/indexing.h"
#include "dnn/portable/io.h"
#include "dnn/portable/regions.h"
#include "dnn/portable/sampling.h"
#include "dnn/portable/selection.h"
#include "dnn/portable/state_gemm.h"

// For portable functors whose items are long and serial. These give the same results from many threads.
namespace graven::dnn::cuda {

// These five take lines of under 2^31 numbers, of up to 32 bits unless they say otherwise.
// A pass over each line for each of its results, for numbers of any size.
void top_k_by_passes(const Queue& queue, const portable::TopK& top, const portable::Operands& operands);
// For one result, as of an ArgMax. The workspace has 8 bytes for each part of each line.
void top_one_in_parts(const Queue& queue, const portable::TopK& top, int64_t parts,
                      const portable::Operands& operands);
void top_k_by_sorting(const Queue& queue, const portable::TopK& top, const KeySort& sort,
                      const portable::Operands& operands);
// For 64 bits. `whole` keeps all of each line, and after its workspace come 4 bytes for each number.
void top_k_by_sorting_halves(const Queue& queue, const portable::TopK& top, const KeySort& whole,
                             const portable::Operands& operands);
// After the sort's workspace come four floats for each slot of each line.
void suppress_boxes(const Queue& queue, const portable::NonMaxSuppression& suppression, const KeySort& sort,
                    const portable::Operands& operands);

// The updates are sorted by where they go, and a thread applies those that meet in their order. There are
// under 2^31 updates, and places for them.
void scatter_sorted(const Queue& queue, const portable::Scatter& scatter, const KeySort& sort,
                    const portable::Operands& operands);
void scatter_sorted(const Queue& queue, const portable::ScatterElements& scatter, const KeySort& sort,
                    const portable::Operands& operands);

// The workspace has 8 bytes for each chunk.
void find_non_zero(const Queue& queue, const portable::NonZero& search, const portable::Operands& operands);

// Forward, for tensors of under 2^31 elements.
void average_regions(const Queue& queue, const portable::ROIAlign& align, const portable::Operands& operands);
// Likewise, of 2-D images. `pixels` are those of the result, over its whole batch.
void sample_bilinearly(const Queue& queue, const portable::GridSample& sample, int64_t pixels,
                       const portable::Operands& operands);

void multiply_state(const Queue& queue, const portable::StateGemm& gemm, const portable::Operands& operands);

// Sums alone. The workspace has 8 bytes for each chunk of each line.
void sum_in_chunks(const Queue& queue, const portable::Cumulative& sum, int64_t lines, int64_t chunks,
                   const portable::Operands& operands);

}  // namespace graven::dnn::cuda
