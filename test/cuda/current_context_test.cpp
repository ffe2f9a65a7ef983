#include <dlfcn.h>

#include <future>

#include "loader/open.h"
#include "opr/convolution.h"
#include "opr/indexing.h"
#include "opr/matmul.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

bool thread_has_cuda_context() {
  auto* const get_current =
      reinterpret_cast<int (*)(void**)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent"));
  void* context = nullptr;
  return get_current(&context) != 0 || context != nullptr;
}

bool leaves_new_thread_a_context(FunctionRef<void()> work) {
  const auto work_and_look = [&] {
    work();
    return thread_has_cuda_context();
  };
  return std::async(std::launch::async, work_and_look).get();
}

// A call into CUDA outside a DeviceScope gives the thread a context on GPU 0, whichever GPU the model is on.
// So one GPU is enough to show that a model on another would leave GPU 0 alone.
TEST_CASE("loading, running and freeing a model leave a thread without a CUDA context", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const Var image = opr::convolution(f.input({2, 8, 9, 9}), f.input({16, 8, 3, 3}));
  const Var product = opr::matmul(f.input({64, 96}), f.input({96, 80}));
  const Var rows = opr::gather(f.weight({5, 4}), f.input_of(f.random({DType::Int64, {3}}, 0, 5)));
  const GraphPtr graph = f.finish({image, product, rows});

  std::optional<runtime::Context> context;
  Tensors outputs;
  CHECK_FALSE(leaves_new_thread_a_context([&] { context.emplace(open_model({graph}, {"cuda"})); }));
  CHECK_FALSE(leaves_new_thread_a_context([&] {
    for (size_t index = 0; index < f.inputs.size(); ++index) context->set_input(index, f.inputs[index]);
    for (int run = 0; run < 3; ++run) context->run();
    while (outputs.size() < graph->outputs().size()) outputs.push_back(context->share_output(outputs.size()));
  }));
  CHECK_FALSE(leaves_new_thread_a_context([&] { context.reset(); }));
  check_close(outputs, f.run(graph));
}

}  // namespace
}  // namespace graven::test
