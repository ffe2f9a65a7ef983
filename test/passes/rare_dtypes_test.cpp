#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/reduce.h"
#include "passes/load_time/expand_weights.h"
#include "passes/load_time/widen_rare_dtypes.h"
#include "runtime/evaluate.h"
#include "test/support/algorithms.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

GraphPtr widened(const GraphPtr& graph) {
  const dnn::DevicePtr cpu = dnn::open_device({});
  return passes::load_time::expand_weights(passes::load_time::widen_rare_dtypes({graph}, *cpu), *cpu)[0];
}

Var any_bits(Fixture& f, const Shape& shape) {
  const TensorDesc desc{f.dtype, shape};
  return f.input_of(Tensor::copy_of(desc, f.random({DType::UInt8, {desc.bytes()}}, 0, 256).bytes()));
}

TEST_CASE("rare integers give the same in int64, to the last bit") {
  Fixture f(GENERATE(DType::Int16, DType::UInt16, DType::UInt32, DType::UInt64));
  const Var x = any_bits(f, {9, 5});
  Vars outputs{opr::matmul(x, any_bits(f, {5, 3}))};
  for (schema::ReduceMode mode : schema::EnumValuesReduceMode()) {
    outputs.push_back(opr::reduce(mode, x, {1}));
    outputs.push_back(opr::reduce(mode, any_bits(f, {2, 0}), {1}));
  }
  const GraphPtr graph = f.finish(outputs);
  const GraphPtr wide = widened(graph);
  for (const Node* node : wide->live_nodes()) {
    if (node->is<opr::Reduce>() || node->is<opr::MatMul>()) CHECK(node->output().dtype() == DType::Int64);
  }
  CHECK(f.run(wide, gpu() ? "cuda" : "cpu") == f.run(graph));
}

TEST_CASE("every algorithm computes rare integers as the reference does", "[algorithms]") {
  const DType dtype = GENERATE(DType::Int16, DType::UInt16, DType::UInt32, DType::UInt64);
  for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) {
    if (signature(mode).domain == Domain::Float || mode == ElemwiseMode::Where) continue;
    Fixture f(dtype);
    std::vector<opr::Term> terms{any_bits(f, {40})};
    if (signature(mode).arity > 1) terms.emplace_back(f.input({40}, -20, 70));
    if (signature(mode).arity > 2) terms.emplace_back(any_bits(f, {40}));
    check_algorithms(f, opr::elemwise(mode, terms));
  }
}

TEST_CASE("bfloat16 is computed in float32") {
  Fixture f(DType::BFloat16);
  const GraphPtr graph = f.finish({opr::tanh(opr::matmul(f.input({4, 30}), f.weight({30, 7})))});
  const GraphPtr wide = widened(graph);
  CHECK(operators_of(*wide) == "Cast MatMul Elemwise Cast");
  check_close(f.run(wide, gpu() ? "cuda" : "cpu"), f.run(graph));
}

TEST_CASE("bfloat16 rounds once, to nearest and ties to even") {
  const auto rounded = [](double value) { return convert<double>(convert<BFloat16>(value)); };
  CHECK(rounded(1 + 0x1p-8) == 1);
  CHECK(rounded(1 + 0x1p-8 + 0x1p-40) == 1 + 0x1p-7);
  CHECK(rounded(1 + 0x3p-8) == 1 + 0x1p-6);
  CHECK(rounded(-1 - 0x3p-8 + 0x1p-40) == -1 - 0x1p-7);
  CHECK(rounded(1e39) == INFINITY);
  CHECK(rounded(1e-300) == 0);
  CHECK(std::isnan(rounded(NAN)));
}

}  // namespace
}  // namespace graven::test
