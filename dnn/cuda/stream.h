#pragma once

#include <optional>

#include <vector>
#include "dnn/cuda/status.h"
#include "dnn/device.h"

struct cudnnContext;

namespace graven::dnn::cuda {

class CudaStream final : public Stream {
 public:
  using Nodes = std::vector<cudaGraphNode_t>;
  struct Capture {
    std::unique_ptr<CUgraph_st, Destroy<cudaGraphDestroy>> graph;
    std::vector<Nodes> piece_ends;
  };

  CudaStream(int ordinal, const Hardware& hardware);

  void copy(void* to, const void* from, int64_t bytes) override;
  void synchronize() override;
  double time(FunctionRef<void()> enqueue) override;
  void enter(FunctionRef<void()> work) override;
  RecordingPtr record(FunctionRef<void()> enqueue, RecordingPtr outdated) override;
  void record_piece(std::span<const size_t> after, FunctionRef<void()> enqueue) override;
  void borrow(void* native) override;
  void hand_over() override;

  const Queue& queue() const { return queue_; }
  // What `enqueue` queues, as a graph. The stream's device must be the current one.
  Capture capture(FunctionRef<void()> enqueue);
  // Empty until its first user makes it. In a recording, the piece that asks waits for the last one that did,
  // since one handle must not serve two branches at once.
  std::shared_ptr<cudnnContext>& claim_cudnn_handle();
  // From now on, kernels may report to the queue's `fault`.
  void expect_faults();

 private:
  using Event = std::unique_ptr<CUevent_st, Destroy<cudaEventDestroy>>;

  // What the next node of a capture waits for.
  Nodes frontier() const;
  void set_frontier(Nodes nodes);

  int ordinal_;
  Queue queue_;
  std::unique_ptr<CUstream_st, Destroy<cudaStreamDestroy>> own_;
  std::unique_ptr<IndexFault, Destroy<cudaFreeHost>> fault_;
  Event start_, stop_;
  std::shared_ptr<cudnnContext> cudnn_;
  // Of the capture under way: the last nodes of each piece, and the latest piece that has used cuDNN.
  std::vector<Nodes> piece_ends_;
  std::optional<size_t> cudnn_piece_;
};

inline CudaStream& stream_of(Stream& stream) {
  return static_cast<CudaStream&>(stream);
}

inline const Queue& queue_of(const Call& call) {
  return stream_of(call.stream).queue();
}

}  // namespace graven::dnn::cuda
