#include "dnn/cuda/device.h"
#include "dnn/cuda/grouped/family.h"
#include "dnn/cuda/grouped/plan.h"

namespace graven::dnn::cuda {

Preference select_grouped(const Problem& problem) {
  const std::optional<GroupedGemm> g = plan_grouped_gemm(problem);
  if (!g) return {};
  const GpuProfile::Grouped& limits = profile_of(problem).grouped;
  // Tiles take long to widen their codes, so more selections must share them.
  const bool has_codes = g->quantized.geometry.bits > 0;
  const int64_t few =
      has_codes ? g->groups * limits.few_rows_of_codes : g->groups / limits.groups_per_selection;
  if (g->selections <= std::max(limits.few_selections, few)) return {"grouped_gemv"};
  return {g->selections / g->groups < limits.least_tall_rows ? "grouped_64" : "grouped_128"};
}

}  // namespace graven::dnn::cuda
