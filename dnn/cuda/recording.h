#pragma once

#include "dnn/cuda/stream.h"
#include "dnn/revisable_recording.h"

namespace graven::dnn::cuda {

class GraphRecording final : public RevisableRecording {
 public:
  GraphRecording(CudaStream::Capture capture, CudaStream& stream);

  // Far cheaper than instantiating, but refused if more than the arguments of kernels has changed.
  bool update(const CudaStream::Capture& capture);
  bool revise(std::span<const size_t> pieces, FunctionRef<void(size_t piece)> enqueue) override;
  void replay() override;

  // A kernel's node, and whether it may start before those that it follows have ended.
  struct Launch {
    cudaGraphNode_t node;
    bool starts_early;
  };
  // The launches of a piece, the last first. Empty unless it is a plain sequence of kernels.
  using Sequence = std::optional<std::vector<Launch>>;

 private:
  bool replace(const Launch& old, const Launch& fresh);

  CudaStream::Capture capture_;  // The executable goes by the nodes of its graph.
  std::unique_ptr<CUgraphExec_st, Destroy<cudaGraphExecDestroy>> executable_;
  CudaStream& stream_;
  std::vector<Sequence> sequences_;  // By piece, from the first revision on.
};

}  // namespace graven::dnn::cuda
