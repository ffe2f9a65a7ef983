#pragma once

#include <variant>

#include "dnn/portable/convolution.h"
#include "dnn/portable/indexing.h"
#include "dnn/portable/movement.h"

namespace graven::dnn::portable {

// Every portable kernel. A back end visits this with its one launcher.
using Functor = std::variant<ConvolutionBackwardData, ConvolutionBackwardFilter,  // convolution.h
                             Gather, GatherElements, Scatter, ScatterElements,    // indexing.h
                             Iota, Pad, StridedCopy>;                             // movement.h

static_assert(std::is_trivially_copyable_v<Functor>);

}  // namespace graven::dnn::portable
