#include "opr/elemwise.h"

#include "importer/converter.h"
#include "opr/layout.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

template <ElemwiseMode kMode>
Vars direct(NodeContext& node) {
  const Vars inputs = node.inputs();
  return {opr::elemwise(kMode, {inputs.begin(), inputs.end()})};
}

// An absent bound is no bound, so that infinities pass.
Vars clip(NodeContext& node) {
  const Var x = node.input(0);
  const auto bound = [&](std::string_view name, size_t index, double absent) {
    return node.has_input(index) ? node.input(index) : opr::scalar_like(x, node.real(name, absent));
  };
  const auto [lowest, highest] = visit(x.dtype(), []<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_integral_v<T>) return std::pair<double, double>(Limits::lowest(), Limits::max());
    return std::pair<double, double>(-INFINITY, INFINITY);
  });
  const Var low = bound("min", 1, lowest);
  return {opr::clip(x, low, bound("max", 2, highest))};
}

Vars hard_sigmoid(NodeContext& node) {
  return {opr::elemwise(HardSigmoid, {node.input(0), node.real("alpha", 0.2), node.real("beta", 0.5)})};
}

Vars cast(NodeContext& node) {
  // These concern 8-bit floats only.
  node.ignore("saturate");
  node.ignore("round_mode");
  return {opr::cast(node.input(0), supported(dtype_from_onnx(node.required<int64_t>("to"))))};
}

}  // namespace

Converters elemwise_converters() {
  return {
      {"Add", direct<Add>},
      {"Cast", cast},
      {"Clip", clip},
      {"Div", direct<Divide>},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", direct<HardSwish>},
      {"Mul", direct<Multiply>},
      {"Relu", direct<Relu>},
      {"Sigmoid", direct<Sigmoid>},
      {"Sub", direct<Subtract>},
  };
}

}  // namespace graven::importer
