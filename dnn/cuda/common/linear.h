#pragma once

#include <optional>

#include "dnn/cuda/common/convolution.h"
#include "dnn/geometry.h"

// What the algorithms for convolutions and GEMMs share.
namespace graven::dnn::cuda {

// The activation, bias and z of a problem whose optional inputs 2 and 3 are those.
class EpiloguePlan {
 public:
  explicit EpiloguePlan(const Problem& problem);

  const Activation& activation() const { return pass_.epilogue.activation; }
  bool has_bias() const { return has_bias_; }
  bool has_z() const { return has_z_; }
  // Whether any bias has one value per channel, or per column of a GEMM. Our kernels then apply it all
  // themselves.
  bool is_per_channel() const { return is_per_channel_; }
  // Whether it needs no tensor that lies as a dense output would, and no pass over that.
  bool takes_row_strides() const { return is_per_channel_ && !has_z_; }

  Epilogue whole(const Call& call) const;
  // Applies this much of it to the output, as a pass of its own.
  void apply(const Call& call, const Epilogue& part) const;

  // Calls launch(epilogue) with what a kernel of ours can take, and applies the rest.
  template <class Launch>
  void around(const Call& call, Launch launch) const {
    launch(is_per_channel_ ? whole(call) : Epilogue());
    if (!is_per_channel_) apply(call, whole(call));
  }

 private:
  EpiloguePass pass_;
  bool has_bias_ = false, has_z_ = false, is_per_channel_ = true;
};

// Of any of the convolution operators, without addresses.
Convolution describe_convolution(const Problem& problem);
Convolution with_addresses(Convolution convolution, const Call& call, const Epilogue& epilogue = {});
RowStrides pixel_strides_of(const WindowGeometry& geometry, const Call& call);

// Whether cuBLAS and cuDNN can apply it themselves.
bool libraries_fuse(const Activation& activation);

bool is_depthwise(const WindowGeometry& geometry);
bool has_empty_input(const Problem& problem);

// Of a MatMul, or of an NHWC convolution that is one. A batch with one b is folded into the rows.
std::optional<MatMulGeometry> as_gemm(const Problem& problem);
// Of what an implicit GEMM takes: an NHWC convolution with a constant filter, or a MatMul with a constant b,
// which is a convolution over one row of pixels.
std::optional<WindowGeometry> as_convolution(const Problem& problem);
// Of its filters, as a matrix with a column for each.
MatrixStrides filter_strides_of(const Problem& problem);
// Whether a GEMM is so small that a launch is all that it costs.
bool is_tiny(const MatMulGeometry& product);

}  // namespace graven::dnn::cuda
