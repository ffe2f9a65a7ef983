#include "dnn/cuda/loops/loop_cache.h"

#include "dnn/cuda/device.h"

namespace graven::dnn::cuda {
namespace {

constexpr size_t kMostRecentLoops = 1024;

// All that a loop depends on. Fusion::key is for people, and far slower.
std::string key_of(const Fusion& fusion) {
  std::string key;
  const auto add = [&](uint64_t number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const auto add_all = [&](const auto& numbers) {
    add(numbers.size());
    for (const auto number : numbers) add(number);
  };
  add_all(fusion.kept);
  add(fusion.sources.size());
  for (const std::optional<size_t>& source : fusion.sources) add(source.value_or(SIZE_MAX));
  for (const Problem& part : fusion.parts) {
    for (const std::string_view text : {part.op, part.param.bytes()}) {
      add(text.size());
      key += text;
    }
    add_all(part.dims);
    add(part.inputs.size());
    for (size_t input = 0; input < part.inputs.size(); ++input) {
      add(static_cast<uint64_t>(part.inputs[input].dtype));
      add(part.is_constant(input) ? 1 : 0);
      add_all(part.inputs[input].shape);
    }
  }
  return key;
}

}  // namespace

cudaKernel_t LoopProgram::kernel() {
  const std::scoped_lock lock(mutex_);
  if (kernel_ != nullptr) return kernel_;
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, binary_.get().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a generated kernel");
  library_ = decltype(library_)(library);
  check(cudaLibraryGetKernel(&kernel_, library, kLoopKernelName), "finding a generated kernel");
  return kernel_;
}

std::shared_ptr<LoopCache::Loop> LoopCache::find(const Fusion& fusion) {
  std::string key = key_of(fusion);
  const std::scoped_lock lock(mutex_);
  if (const auto known = recent_loops_.find(key); known != recent_loops_.end()) return known->second;
  if (recent_loops_.size() == kMostRecentLoops) recent_loops_.clear();
  std::optional<ScheduledNest> scheduled =
      schedule_fusion(fusion, device_of(fusion[0]).hardware().multiprocessors);
  return recent_loops_[std::move(key)] = scheduled ? std::make_shared<Loop>(std::move(*scheduled)) : nullptr;
}

void LoopCache::start_compiling(Loop& loop, const CudaDevice& device) {
  const std::scoped_lock lock(mutex_);
  if (loop.program) return;
  if (!compiler_)
    compiler_ = std::make_shared<Compiler>(device.architecture(), DiskCache(kernel_cache_folder()));
  loop.numbers = numbers_of(loop.scheduled);
  auto& [form, program] = *programs_.try_emplace(form_of(loop.scheduled)).first;
  if (!program) {
    LoopSource source = print_loop(form);
    const auto compile = [compiler = compiler_, text = std::move(source.text)] {
      return compiler->compile(text);
    };
    // If no thread can be had, the first run compiles it.
    program = std::make_shared<LoopProgram>(std::move(source.addresses),
                                            std::async(std::launch::async | std::launch::deferred, compile));
  }
  loop.program = program;
}

}  // namespace graven::dnn::cuda
