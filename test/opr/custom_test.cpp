#include "opr/custom.h"

#include "opr/elemwise.h"
#include "passes/pipeline.h"
#include "runtime/evaluate.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// Adds the number of bytes in its param.
template <uint32_t kVersion>
struct AddLength {
  static constexpr std::string_view name = "test.AddLength";
  static constexpr uint32_t version = kVersion;
  static constexpr InputCounts input_counts{1};
  static TensorTypes infer(const opr::CustomParam&, const Operands& in) { return {in[0]}; }
};

dnn::KernelPtr add_length(const dnn::Problem& problem) {
  const auto length = static_cast<float>(problem.param.as<opr::CustomParam>().data.size());
  return dnn::make_kernel([length, count = problem.inputs[0].count()](const dnn::Call& call) {
    for (int64_t i = 0; i < count; ++i) call.out<float>()[i] = call.in<float>(0)[i] + length;
  });
}

TEST_CASE("a program's own operator is optimised around, dumped, loaded and run") {
  Fixture f;
  const std::string data("\0\xff\n", 3);
  const Var of_input =
      opr::custom<AddLength<2>>(*f.graph, {f.input_of(Tensor::of<float>({2}, {1, 2}))}, data)[0];
  const Var of_constant =
      opr::custom<AddLength<2>>(*f.graph, {f.constant(Tensor::of<float>({}, {9}))}, "a")[0];
  const auto bytes = serialization::dump({passes::optimize(f.finish({of_input * of_constant}))});

  const GraphPtr loaded = serialization::load(bytes, opr::table_with<AddLength<3>>()).graph;
  CHECK((serialization::dump({loaded}) == bytes));
  for (const char* device : {"cpu", "reference"}) {
    const dnn::DeviceOptions options{.name = device, .algorithms = {{"test.AddLength", "loop", add_length}}};
    CHECK(runtime::run_once(loaded, f.inputs, options)[0] == Tensor::of<float>({2}, {40, 50}));
  }

  CHECK_REFUSED(f.run(loaded, "cpu"), "test.AddLength: this operator has no kernel on cpu");
  CHECK_REFUSED(serialization::load(bytes), "unknown operator 'test.AddLength'");
  CHECK_REFUSED(serialization::load(bytes, opr::table_with<AddLength<1>>()),
                "it has version 2, but this program knows it up to version 1");
  CHECK_REFUSED((opr::table_with<AddLength<1>, AddLength<2>>()), "there is already an operator");
}

}  // namespace
}  // namespace graven::test
