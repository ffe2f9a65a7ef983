#include "opr/table.h"

#include <algorithm>

#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/recurrence.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "opr/selection.h"
#include "opr/source.h"
#include "opr/state.h"

namespace graven::opr {
namespace {

// In alphabetical order.
constexpr const OperatorType* kBuiltin[] = {
    &kOperatorType<AdaptivePooling>,
    &kOperatorType<Attention>,
    &kOperatorType<BatchNorm>,
    &kOperatorType<Broadcast>,
    &kOperatorType<Cast>,
    &kOperatorType<Concat>,
    &kOperatorType<Constant>,
    &kOperatorType<ConvBias>,
    &kOperatorType<Convolution>,
    &kOperatorType<ConvolutionBackwardData>,
    &kOperatorType<ConvolutionBackwardFilter>,
    &kOperatorType<Cumulative>,
    &kOperatorType<DeformableConv>,
    &kOperatorType<DimValues>,
    &kOperatorType<Elemwise>,
    &kOperatorType<FusedElemwise>,
    &kOperatorType<Gather>,
    &kOperatorType<GatherElements>,
    &kOperatorType<GatherND>,
    &kOperatorType<GridSample>,
    &kOperatorType<Images2Neibs>,
    &kOperatorType<Input>,
    &kOperatorType<Iota>,
    &kOperatorType<LRN>,
    &kOperatorType<LayerNorm>,
    &kOperatorType<MatMul>,
    &kOperatorType<NonMaxSuppression>,
    &kOperatorType<NonZero>,
    &kOperatorType<Pad>,
    &kOperatorType<Pooling>,
    &kOperatorType<PoolingIndices>,
    &kOperatorType<ROIAlign>,
    &kOperatorType<Recurrence>,
    &kOperatorType<Reduce>,
    &kOperatorType<Reshape>,
    &kOperatorType<Resize>,
    &kOperatorType<ScatterElements>,
    &kOperatorType<ScatterND>,
    &kOperatorType<Slice>,
    &kOperatorType<SlidingWindowTranspose>,
    &kOperatorType<Softmax>,
    &kOperatorType<State>,
    &kOperatorType<TopK>,
    &kOperatorType<Transpose>,
    &kOperatorType<Truncate>,
    &kOperatorType<Update>,
};

}  // namespace

const OperatorTable& OperatorTable::builtin() {
  static const OperatorTable table = [] {
    OperatorTable result;
    for (const OperatorType* type : kBuiltin) result.add(*type);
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
