#pragma once

#include <variant>

#include "dnn/portable/convolution.h"
#include "dnn/portable/indexing.h"
#include "dnn/portable/movement.h"
#include "dnn/portable/neighborhood.h"
#include "dnn/portable/recurrence.h"
#include "dnn/portable/resize.h"
#include "dnn/portable/sampling.h"
#include "dnn/portable/selection.h"

namespace graven::dnn::portable {

// Every portable kernel. A back end visits this with its one launcher.
using Functor = std::variant<ConvolutionBackwardData, ConvolutionBackwardFilter,          // convolution.h
                             Gather, GatherElements, Scatter, ScatterElements,            // indexing.h
                             Iota, Pad, StridedCopy,                                      // movement.h
                             Images2Neibs, LRN, PoolingIndices, SlidingWindowTranspose,   // neighborhood.h
                             Recurrence,                                                  // recurrence.h
                             Resize, ResizeTaps,                                          // resize.h
                             DeformableColumns, DeformableProduct, GridSample, ROIAlign,  // sampling.h
                             Cumulative, NonMaxSuppression, NonZero, TopK>;               // selection.h

static_assert(std::is_trivially_copyable_v<Functor>);

}  // namespace graven::dnn::portable
