#include "runtime/planning/unfused.h"
#include <algorithm>

namespace graven::runtime {
namespace {

constexpr int64_t kTensorAlignment = 256;

// The workspace holds each result that is not kept, and then what the parts' kernels need.
class Unfused final : public dnn::Kernel, dnn::Weights {
 public:
  Unfused(const dnn::Fusion& fusion, std::vector<dnn::KernelPtr> kernels)
      : sources_(fusion.sources), inputs_(fusion.sources.size()) {
    size_t first_input = 0;
    size_t next_output = 0;
    for (size_t index = 0; index < kernels.size(); ++index) {
      const bool is_output = index + 1 == kernels.size() || std::ranges::count(fusion.kept, index) > 0;
      Part& part = parts_.emplace_back(Part{std::move(kernels[index]), first_input,
                                            is_output ? std::optional(next_output++) : std::nullopt});
      first_input += fusion[index].inputs.size();
      if (is_output) continue;
      for (const TensorDesc& result : fusion[index].outputs) {
        part.offsets.push_back(result_bytes_);
        result_bytes_ += round_up(result.bytes(), kTensorAlignment);
      }
    }
  }

  int64_t workspace_bytes() const override {
    int64_t most = 0;
    for (const Part& part : parts_) most = std::max(most, part.kernel->workspace_bytes());
    return result_bytes_ + most;
  }

  void prepare(Weights& weights, dnn::Stream& stream) override {
    whole_weights_ = &weights;
    for (const Part& part : parts_) {
      preparing_ = &part;
      part.kernel->prepare(*this, stream);
    }
  }

  void run(const dnn::Call& call) override {
    auto* workspace = static_cast<std::byte*>(call.workspace);
    const auto result_of = [&](const Part& part) -> void* {
      return part.output ? call.outputs[*part.output] : workspace + part.offsets[0];
    };
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const std::optional<size_t>& source = sources_[input];
      inputs_[input] = source ? result_of(parts_[*source]) : call.inputs[input];
    }
    for (const Part& part : parts_) {
      results_.clear();
      for (const int64_t offset : part.offsets) results_.push_back(workspace + offset);
      part.kernel->run({inputs_.data() + part.first_input,
                        part.output ? call.outputs + *part.output : results_.data(),
                        workspace + result_bytes_, call.stream});
    }
  }

 private:
  struct Part {
    dnn::KernelPtr kernel;
    size_t first_input;
    std::optional<size_t> output;  // Of the Call. Without one, the results lie in the workspace.
    Shape offsets;
  };

  const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) override {
    return whole_weights_->pack(preparing_->first_input + input, layout, bytes, packer);
  }

  std::vector<std::optional<size_t>> sources_;
  std::vector<const void*> inputs_;
  std::vector<void*> results_;
  std::vector<Part> parts_;
  int64_t result_bytes_ = 0;
  Weights* whole_weights_ = nullptr;
  const Part* preparing_ = nullptr;
};

}  // namespace

dnn::KernelPtr make_unfused(const dnn::Fusion& fusion, std::vector<dnn::KernelPtr> kernels) {
  return std::make_unique<Unfused>(fusion, std::move(kernels));
}

}  // namespace graven::runtime
