#include "dnn/cuda/ops/parallel.h"

#include <cmath>

#include "dnn/cuda/device.h"
#include "dnn/cuda/ops/family.h"
#include "dnn/cuda/ops/portable_kernel.h"
#include "dnn/cuda/stream.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cuda {
namespace {

using portable::Operands;

portable::Launch last_launch(const Problem& problem) {
  return portable::launches_for(problem).launches.back();
}

template <class Functor>
Functor functor_of(const Problem& problem) {
  return std::get<Functor>(last_launch(problem).functor);
}

bool has_int_indices(const TensorDesc& x) {
  return x.count() > 0 && x.count() <= INT32_MAX;
}

// Whether each element and its index fit into one key.
bool has_keys(const TensorDesc& x) {
  return size_of(x.dtype) <= sizeof(uint32_t) && has_int_indices(x);
}

KernelPtr top_k_passes(const Problem& problem) {
  constexpr int64_t kMostPasses = 8;
  const auto top = functor_of<portable::TopK>(problem);
  if (!has_int_indices(problem.inputs[0]) || top.y.extent > kMostPasses) return nullptr;
  return make_portable_kernel(
      problem, {[top](const Queue& queue, const Operands& all) { top_k_by_passes(queue, top, all); }});
}

KernelPtr top_one_parts(const Problem& problem) {
  constexpr int64_t kPartLength = 512;
  const auto top = functor_of<portable::TopK>(problem);
  if (!has_keys(problem.inputs[0]) || top.y.extent != 1) return nullptr;
  const int64_t parts = ceil_div(top.x.extent, kPartLength);
  const auto run = [=](const Queue& queue, const Operands& all) { top_one_in_parts(queue, top, parts, all); };
  return make_portable_kernel(problem, {run, top.x.lines() * parts * int64_t{sizeof(uint64_t)}});
}

KernelPtr top_k_sorted_by_halves(const Problem& problem) {
  if (!has_int_indices(problem.inputs[0])) return nullptr;
  const auto top = functor_of<portable::TopK>(problem);
  const KeySort whole{top.x.lines(), top.x.extent, top.x.extent};
  const auto run = [=](const Queue& queue, const Operands& all) {
    top_k_by_sorting_halves(queue, top, whole, all);
  };
  return make_portable_kernel(
      problem, {run, whole.workspace_bytes() + problem.inputs[0].count() * int64_t{sizeof(uint32_t)}});
}

KernelPtr top_k_sorted(const Problem& problem) {
  if (!has_keys(problem.inputs[0])) return top_k_sorted_by_halves(problem);
  const auto top = functor_of<portable::TopK>(problem);
  const KeySort sort{top.x.lines(), top.x.extent, top.y.extent};
  const auto run = [=](const Queue& queue, const Operands& all) { top_k_by_sorting(queue, top, sort, all); };
  return make_portable_kernel(problem, {run, sort.workspace_bytes()});
}

KernelPtr suppression(const Problem& problem) {
  if (!has_keys(problem.inputs[1]) || portable::needs_double(problem)) return nullptr;
  const auto sizes = functor_of<portable::NonMaxSuppression>(problem);
  const KeySort sort{problem.inputs[1].count() / sizes.boxes, sizes.boxes, sizes.boxes};
  const auto run = [=](const Queue& queue, const Operands& all) { suppress_boxes(queue, sizes, sort, all); };
  return make_portable_kernel(
      problem, {run, sort.workspace_bytes() + sort.lines * sizes.slots * int64_t{4 * sizeof(float)}});
}

template <class Functor>
KernelPtr scatter(const Problem& problem) {
  const int64_t elements = problem.inputs[2].count();
  if (elements == 0 || std::max(elements, problem.outputs[0].count()) > INT32_MAX) return nullptr;
  const auto functor = functor_of<Functor>(problem);
  int64_t updates = elements;
  if constexpr (std::is_same_v<Functor, portable::Scatter>) updates = functor.runs.tuples;
  const KeySort sort{1, updates, updates};
  const auto run = [=](const Queue& queue, const Operands& all) {
    scatter_sorted(queue, functor, sort, all);
  };
  return make_portable_kernel(problem, {run, sort.workspace_bytes()});
}

KernelPtr non_zero(const Problem& problem) {
  const portable::LaunchList list = portable::launches_for(problem);
  const auto search = std::get<portable::NonZero>(list.launches[0].functor);
  const Operands described = portable::describe_operands(problem);
  const auto bind_and_run = [=](const Call& call) {
    Operands operands = described;
    portable::bind(operands, call);
    find_non_zero(queue_of(call), search, operands);
  };
  return make_kernel(bind_and_run, list.workspace_bytes);
}

// Each chunk adds up the sums of those before it, so the square root balances the two kinds of work.
KernelPtr cumulative_sum(const Problem& problem) {
  const auto sum = functor_of<portable::Cumulative>(problem);
  if (sum.product) return nullptr;
  const int64_t lines = sum.x.lines();
  const auto chunks = 1 + static_cast<int64_t>(std::sqrt(2 * sum.x.extent));
  const auto run = [=](const Queue& queue, const Operands& all) {
    sum_in_chunks(queue, sum, lines, chunks, all);
  };
  return make_portable_kernel(problem, {run, lines * chunks * int64_t{sizeof(double)}});
}

KernelPtr roi_align(const Problem& problem) {
  const auto align = functor_of<portable::ROIAlign>(problem);
  if (align.mode != schema::ROIAlignMode::Average || portable::needs_double(problem) ||
      std::max(problem.inputs[0].count(), problem.outputs[0].count()) > INT32_MAX)
    return nullptr;
  return make_portable_kernel(
      problem, {[align](const Queue& queue, const Operands& all) { average_regions(queue, align, all); }});
}

KernelPtr grid_sample(const Problem& problem) {
  const auto sample = functor_of<portable::GridSample>(problem);
  if (sample.axes != 2 || sample.interpolation != schema::Interpolation::Linear ||
      !is_float(problem.inputs[0].dtype) || portable::needs_double(problem) ||
      !has_int_indices(problem.inputs[0]) || !has_int_indices(problem.outputs[0]))
    return nullptr;
  const int64_t pixels = problem.inputs[0].shape[0] * sample.out_pixels;
  return make_portable_kernel(problem, {[=](const Queue& queue, const Operands& all) {
                                sample_bilinearly(queue, sample, pixels, all);
                              }});
}

}  // namespace

Algorithms parallel_algorithms() {
  return {{"TopK", "passes", top_k_passes},
          {"TopK", "parts", top_one_parts},
          {"TopK", "sorted", top_k_sorted},
          {"NonMaxSuppression", "sorted", suppression},
          {"ScatterND", "sorted", scatter<portable::Scatter>},
          {"ScatterElements", "sorted", scatter<portable::ScatterElements>},
          {"ROIAlign", "channels", roi_align},
          {"GridSample", "channels", grid_sample},
          {"NonZero", "chunks", non_zero},
          {"Cumulative", "chunks", cumulative_sum}};
}

}  // namespace graven::dnn::cuda
