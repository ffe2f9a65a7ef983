#pragma once

#include "opr/convolution.h"
#include "opr/correlation.h"
#include "opr/fake_quantization.h"
#include "opr/local.h"
#include "opr/neighborhood.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/regions.h"
#include "opr/rnn.h"
#include "opr/sampling.h"

// Builders for the layers that need no function of their own, named as in Python:
//
//   const Var y = opr::deformable_conv({x, w, offset, mask}, {.strides = {2, 2}});
namespace graven::opr {

// Result is Vars for an operator that can have several outputs.
template <class Op, class Result = Var>
struct Builder {
  Result operator()(Vars inputs, typename Op::Param param = {}, Dims dims = {}) const {
    const Var first = apply<Op>(std::move(param), std::move(inputs), std::move(dims));
    if constexpr (std::is_same_v<Result, Vars>) {
      return first.node->outputs();
    } else {
      return first;
    }
  }
};

// NOLINTBEGIN(readability-identifier-naming): they are used as functions.
inline constexpr Builder<AdaptivePoolingBackward> adaptive_pooling_backward;
inline constexpr Builder<BatchConvBias> batch_conv_bias;
inline constexpr Builder<BatchNormBackward, Vars> batch_norm_backward;
inline constexpr Builder<Convolution3D> convolution3d;
inline constexpr Builder<Convolution3DBackwardData> convolution3d_backward_data;
inline constexpr Builder<Convolution3DBackwardFilter> convolution3d_backward_filter;
inline constexpr Builder<Correlation> correlation;
inline constexpr Builder<CorrelationBackwardData1> correlation_backward_data1;
inline constexpr Builder<CorrelationBackwardData2> correlation_backward_data2;
inline constexpr Builder<DeformableConv> deformable_conv;
inline constexpr Builder<DeformableConvBackwardData, Vars> deformable_conv_backward_data;
inline constexpr Builder<DeformableConvBackwardFilter> deformable_conv_backward_filter;
inline constexpr Builder<DeformablePSROIPooling, Vars> deformable_psroi_pooling;
inline constexpr Builder<DeformablePSROIPoolingBackward, Vars> deformable_psroi_pooling_backward;
inline constexpr Builder<FakeQuant> fake_quant;
inline constexpr Builder<FakeQuantBackward> fake_quant_backward;
inline constexpr Builder<GroupLocal> group_local;
inline constexpr Builder<GroupLocalBackwardData> group_local_backward_data;
inline constexpr Builder<GroupLocalBackwardFilter> group_local_backward_filter;
inline constexpr Builder<Images2Neibs> images2_neibs;
inline constexpr Builder<Images2NeibsBackward> images2_neibs_backward;
inline constexpr Builder<LayerNormBackward, Vars> layer_norm_backward;
inline constexpr Builder<Local> local;
inline constexpr Builder<LocalBackwardData> local_backward_data;
inline constexpr Builder<LocalBackwardFilter> local_backward_filter;
inline constexpr Builder<LocalShare> local_share;
inline constexpr Builder<LocalShareBackwardData> local_share_backward_data;
inline constexpr Builder<LocalShareBackwardFilter> local_share_backward_filter;
inline constexpr Builder<LRN> lrn;
inline constexpr Builder<LRNBackward> lrn_backward;
inline constexpr Builder<LSQ> lsq;
inline constexpr Builder<LSQBackward, Vars> lsq_backward;
inline constexpr Builder<LSTM, Vars> lstm;
inline constexpr Builder<LSTMBackward, Vars> lstm_backward;
inline constexpr Builder<MaskConvolution> mask_convolution;
inline constexpr Builder<MaskPropagate> mask_propagate;
inline constexpr Builder<PoolingBackward> pooling_backward;
inline constexpr Builder<RNN, Vars> rnn;
inline constexpr Builder<RNNBackward, Vars> rnn_backward;
inline constexpr Builder<ROIAlign, Vars> roi_align;
inline constexpr Builder<ROIAlignBackward> roi_align_backward;
inline constexpr Builder<ROIPooling, Vars> roi_pooling;
inline constexpr Builder<ROIPoolingBackward> roi_pooling_backward;
inline constexpr Builder<SlidingWindowTranspose> sliding_window_transpose;
inline constexpr Builder<SlidingWindowTransposeBackward> sliding_window_transpose_backward;
inline constexpr Builder<SoftmaxBackward> softmax_backward;
inline constexpr Builder<TQT> tqt;
inline constexpr Builder<TQTBackward, Vars> tqt_backward;
// NOLINTEND(readability-identifier-naming)

}  // namespace graven::opr
