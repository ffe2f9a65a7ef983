// Defines an operator, saves a graph that uses it, and loads and runs that file.
// Usage: custom_operator OUT.gvn
#include <graven/graven.h>

namespace {

using namespace graven;

// The running maximum along the last axis.
struct RunningMax {
  static constexpr std::string_view name = "example.RunningMax";
  static constexpr uint32_t version = 1;
  static constexpr InputCounts input_counts{1};

  // This also guards the kernel against a damaged file, so it checks all that the kernel relies on.
  static TensorTypes infer(const opr::CustomParam& /*param*/, const Operands& in) {
    require(in[0].dtype == DType::Float32 && in[0].rank() > 0, "it takes rows of float32, not {}", in[0]);
    return {in[0]};
  }

  // Called once for each set of concrete shapes.
  static dnn::KernelPtr create_kernel(const dnn::Problem& problem) {
    const int64_t count = problem.inputs[0].count();
    const int64_t width = problem.inputs[0].shape.back();
    return dnn::make_kernel([=](const dnn::Call& call) {
      const float* x = call.in<float>(0);
      float* y = call.out<float>();
      for (int64_t i = 0; i < count; ++i) y[i] = i % width == 0 ? x[i] : std::max(x[i], y[i - 1]);
    });
  }
};

// How far each price lies below its peak so far.
void save_model(const std::string& path) {
  const auto graph = std::make_shared<Graph>();
  const Var prices = opr::input(*graph, "prices", DType::Float32, {Dim::symbol("days")});
  graph->add_output("drawdown", opr::custom<RunningMax>(*graph, {prices})[0] - prices);
  compiler::compile(graph, path);
}

void run_model(const std::string& path) {
  const serialization::ModelFile file = serialization::load(path, opr::table_with<RunningMax>());
  runtime::Context context(
      open_model(file, {.algorithms = {{RunningMax::name, "loop", RunningMax::create_kernel}}}));
  const Tensor prices = Tensor::of<float>({5}, {3, 5, 4, 1, 6});
  context.set_input(0, prices);
  context.run();
  fmt::print("drawdown: {}\n", join(context.share_output(0).to_vector<double>()));
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 2, "usage: custom_operator OUT.gvn");
  save_model(argv[1]);
  run_model(argv[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
