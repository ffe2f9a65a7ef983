#include "opr/table.h"

#include <algorithm>

#include "base/fork_guard.h"
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/correlation.h"
#include "opr/elemwise.h"
#include "opr/fake_quantization.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/local.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/quantization.h"
#include "opr/recurrence.h"
#include "opr/reduce.h"
#include "opr/regions.h"
#include "opr/rnn.h"
#include "opr/sampling.h"
#include "opr/selection.h"
#include "opr/shape_check.h"
#include "opr/source.h"
#include "opr/state.h"

namespace graven::opr {
namespace {

// In alphabetical order.
constexpr const OperatorType* kBuiltin[] = {
    &kOperatorType<AdaptivePooling>,
    &kOperatorType<AdaptivePoolingBackward>,
    &kOperatorType<Attention>,
    &kOperatorType<BatchConvBias>,
    &kOperatorType<BatchNorm>,
    &kOperatorType<BatchNormBackward>,
    &kOperatorType<Broadcast>,
    &kOperatorType<Cast>,
    &kOperatorType<CheckExact>,
    &kOperatorType<CheckShapes>,
    &kOperatorType<Concat>,
    &kOperatorType<Constant>,
    &kOperatorType<ConvBias>,
    &kOperatorType<Convolution>,
    &kOperatorType<Convolution3D>,
    &kOperatorType<Convolution3DBackwardData>,
    &kOperatorType<Convolution3DBackwardFilter>,
    &kOperatorType<ConvolutionBackwardData>,
    &kOperatorType<ConvolutionBackwardFilter>,
    &kOperatorType<Correlation>,
    &kOperatorType<CorrelationBackwardData1>,
    &kOperatorType<CorrelationBackwardData2>,
    &kOperatorType<Cumulative>,
    &kOperatorType<DeformableConv>,
    &kOperatorType<DeformableConvBackwardData>,
    &kOperatorType<DeformableConvBackwardFilter>,
    &kOperatorType<DeformablePatches>,
    &kOperatorType<DeformablePatchesBackward>,
    &kOperatorType<DeformablePSROIPooling>,
    &kOperatorType<DeformablePSROIPoolingBackward>,
    &kOperatorType<Dequantize>,
    &kOperatorType<DimValues>,
    &kOperatorType<Elemwise>,
    &kOperatorType<FakeQuant>,
    &kOperatorType<FakeQuantBackward>,
    &kOperatorType<FusedElemwise>,
    &kOperatorType<Gather>,
    &kOperatorType<GatherElements>,
    &kOperatorType<GatherND>,
    &kOperatorType<GridSample>,
    &kOperatorType<GridSampleBackward>,
    &kOperatorType<GroupLocal>,
    &kOperatorType<GroupLocalBackwardData>,
    &kOperatorType<GroupLocalBackwardFilter>,
    &kOperatorType<Images2Neibs>,
    &kOperatorType<Images2NeibsBackward>,
    &kOperatorType<Input>,
    &kOperatorType<Iota>,
    &kOperatorType<LayerNorm>,
    &kOperatorType<LayerNormBackward>,
    &kOperatorType<Local>,
    &kOperatorType<LocalBackwardData>,
    &kOperatorType<LocalBackwardFilter>,
    &kOperatorType<LocalShare>,
    &kOperatorType<LocalShareBackwardData>,
    &kOperatorType<LocalShareBackwardFilter>,
    &kOperatorType<LRN>,
    &kOperatorType<LRNBackward>,
    &kOperatorType<LSQ>,
    &kOperatorType<LSQBackward>,
    &kOperatorType<LSTM>,
    &kOperatorType<LSTMBackward>,
    &kOperatorType<MaskConvolution>,
    &kOperatorType<MaskPropagate>,
    &kOperatorType<MatMul>,
    &kOperatorType<NonMaxSuppression>,
    &kOperatorType<NonZero>,
    &kOperatorType<Pad>,
    &kOperatorType<Pooling>,
    &kOperatorType<PoolingBackward>,
    &kOperatorType<PoolingIndices>,
    &kOperatorType<Quantize>,
    &kOperatorType<QuantizedAdd>,
    &kOperatorType<QuantizedBatchConvBias>,
    &kOperatorType<QuantizedConvBias>,
    &kOperatorType<QuantizedMatMul>,
    &kOperatorType<QuantizedPooling>,
    &kOperatorType<Recurrence>,
    &kOperatorType<RecurrenceBackward>,
    &kOperatorType<Reduce>,
    &kOperatorType<Reshape>,
    &kOperatorType<Resize>,
    &kOperatorType<RNN>,
    &kOperatorType<RNNBackward>,
    &kOperatorType<ROIAlign>,
    &kOperatorType<ROIAlignBackward>,
    &kOperatorType<ROIPooling>,
    &kOperatorType<ROIPoolingBackward>,
    &kOperatorType<ScatterElements>,
    &kOperatorType<ScatterND>,
    &kOperatorType<Slice>,
    &kOperatorType<SlidingWindowTranspose>,
    &kOperatorType<SlidingWindowTransposeBackward>,
    &kOperatorType<Softmax>,
    &kOperatorType<SoftmaxBackward>,
    &kOperatorType<State>,
    &kOperatorType<StopGradient>,
    &kOperatorType<TopK>,
    &kOperatorType<TQT>,
    &kOperatorType<TQTBackward>,
    &kOperatorType<Transpose>,
    &kOperatorType<Truncate>,
    &kOperatorType<Update>,
};

}  // namespace

const OperatorTable& OperatorTable::builtin() {
  const ForkGuard guard;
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
