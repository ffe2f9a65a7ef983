#include "dnn/cuda/libraries/cudnn_plans.h"

#include <algorithm>

#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

constexpr int64_t kMaxEngines = 32;
constexpr size_t kMaxRankings = 1024;

// Engines that are less exact than the data type are left out.
bool admits(const EngineFilter& filter, const Descriptor& configuration) {
  const Descriptor engine =
      configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  const auto notes = engine.values<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behavior = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
  return has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) != filter.reproducible &&
         (filter.allows_tensor_cores || !has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) && !has(CUDNN_NUMERICAL_NOTE_FFT) &&
         !has(CUDNN_NUMERICAL_NOTE_WINOGRAD) &&
         (filter.allows_compiling ||
          std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

cudnnHandle_t handle_for(const Call& call) {
  CudnnHandle& handle = stream_of(call.stream).claim_cudnn_handle();
  if (!handle) handle = make_cudnn_handle();
  check(cudnnSetStream(handle.get(), queue_of(call).stream), "selecting a stream");
  return handle.get();
}

}  // namespace

CudnnPlan::CudnnPlan(const Descriptor& plan)
    : plan_(plan),
      workspace_bytes_(
          plan.values<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64).at(0)) {}

void CudnnPlan::run(const Call& call, const std::vector<int64_t>& ids,
                    std::span<const void* const> addresses) {
  cudnnHandle_t handle = handle_for(call);
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, call.workspace)
      .finalize();
  const std::lock_guard lock(mutex_);
  check(cudnnBackendExecute(handle, plan_.get(), pack.get()), "running a plan");
}

std::vector<Descriptor> CudnnPlans::rank_engines(const std::vector<Descriptor>& operations,
                                                 const EngineFilter& filter) const {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get());
  std::vector<Descriptor> ranked;
  if (!graph.try_finalize()) return ranked;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) continue;
    for (const Descriptor& engine :
         heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxEngines)) {
      if (admits(filter, engine)) ranked.push_back(engine);
    }
  }
  std::ranges::reverse(ranked);
  return ranked;
}

CudnnPlanPtr CudnnPlans::find(const std::string& key, Operations operations, const EngineFilter& filter,
                              size_t rank) {
  const std::lock_guard lock(mutex_);
  if (!handle_) handle_ = make_cudnn_handle();
  if (!rankings_.contains(key)) {
    if (rankings_.size() == kMaxRankings) rankings_.clear();  // Kernels keep the plans that are in use.
    rankings_[key] = {rank_engines(operations(), filter)};
  }
  auto& [untried, plans] = rankings_[key];
  while (plans.size() <= rank && !untried.empty()) {
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, untried.back());
    untried.pop_back();
    if (plan.try_finalize()) plans.push_back(std::make_shared<CudnnPlan>(plan));
  }
  return rank < plans.size() ? plans[rank] : nullptr;
}

}  // namespace graven::dnn::cuda
