#include "opr/table.h"

#include <algorithm>

#include "base/fork_guard.h"
#include "base/parts.h"
#include "opr/attention.h"
#include "opr/block_quantization.h"
#include "opr/control.h"
#include "opr/convolution.h"
#include "opr/correlation.h"
#include "opr/elemwise.h"
#include "opr/fake_quantization.h"
#include "opr/fourier.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/linear_algebra.h"
#include "opr/local.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/quantization.h"
#include "opr/random.h"
#include "opr/recurrence.h"
#include "opr/reduce.h"
#include "opr/regions.h"
#include "opr/rnn.h"
#include "opr/sampling.h"
#include "opr/scans.h"
#include "opr/selection.h"
#include "opr/shape_check.h"
#include "opr/sorting.h"
#include "opr/source.h"
#include "opr/state.h"

namespace graven::opr {
namespace {

using Builtin =
    Joined<AttentionOperators, BlockQuantizationOperators, ControlOperators, ConvolutionOperators,
           CorrelationOperators, ElemwiseOperators, FakeQuantizationOperators, FourierOperators,
           IndexingOperators, LayoutOperators, LinearAlgebraOperators, LocalOperators, MatmulOperators,
           MovementOperators, NeighborhoodOperators, NormalizationOperators, PoolingOperators,
           QuantizationOperators, RandomOperators, RecurrenceOperators, ReduceOperators, RegionsOperators,
           RnnOperators, SamplingOperators, ScanOperators, SelectionOperators, ShapeCheckOperators,
           SortingOperators, SourceOperators, StateOperators>;

template <class... Ops>
auto in_this_build(TypeList<Ops...> /*list*/)
    -> Joined<std::conditional_t<kHasOperator<Ops>, TypeList<Ops>, TypeList<>>...> {
  return {};
}

// In alphabetical order.
template <class... Ops>
std::vector<const OperatorType*> types_of(TypeList<Ops...> /*list*/) {
  std::vector<const OperatorType*> types{&kOperatorType<Ops>...};
  const auto lower_case = [](unsigned char letter) { return std::tolower(letter); };
  std::ranges::sort(types, [&](const OperatorType* a, const OperatorType* b) {
    return std::ranges::lexicographical_compare(a->name, b->name, {}, lower_case, lower_case);
  });
  return types;
}

}  // namespace

const OperatorTable& OperatorTable::builtin() {
  const ForkGuard guard;
  static const OperatorTable table = [] {
    OperatorTable result;
    for (const OperatorType* type : types_of(in_this_build(Builtin()))) result.add(*type);
    return result;
  }();
  return table;
}

void OperatorTable::add(const OperatorType& type) {
  require(find(type.name) == nullptr, "there is already an operator named '{}'", type.name);
  rows_.push_back(&type);
}

const OperatorType* OperatorTable::find(std::string_view name) const {
  const auto row = std::ranges::find(rows_, name, &OperatorType::name);
  return row == rows_.end() ? nullptr : *row;
}

}  // namespace graven::opr
