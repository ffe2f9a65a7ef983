#pragma once

#include <variant>

#include "dnn/portable/block_quantization.h"
#include "dnn/portable/convolution.h"
#include "dnn/portable/correlation.h"
#include "dnn/portable/deformable.h"
#include "dnn/portable/fake_quantization.h"
#include "dnn/portable/indexing.h"
#include "dnn/portable/linear_algebra.h"
#include "dnn/portable/movement.h"
#include "dnn/portable/neighborhood.h"
#include "dnn/portable/normalization.h"
#include "dnn/portable/pooling.h"
#include "dnn/portable/quantization.h"
#include "dnn/portable/random.h"
#include "dnn/portable/recurrence.h"
#include "dnn/portable/regions.h"
#include "dnn/portable/resize.h"
#include "dnn/portable/rnn.h"
#include "dnn/portable/sampling.h"
#include "dnn/portable/scans.h"
#include "dnn/portable/selection.h"
#include "dnn/portable/sorting.h"
#include "dnn/portable/state_gemm.h"

namespace graven::dnn::portable {

// Every portable kernel. A back end visits this with its one launcher.
using Functor =
    Joined<BlockQuantizationFunctors, ConvolutionFunctors, CorrelationFunctors, DeformableFunctors,
           FakeQuantizationFunctors, IndexingFunctors, LinearAlgebraFunctors, MovementFunctors,
           NeighborhoodFunctors, NormalizationFunctors, PoolingFunctors, QuantizationFunctors, RandomFunctors,
           RecurrenceFunctors, RegionsFunctors, ResizeFunctors, RnnFunctors, SamplingFunctors, ScanFunctors,
           SelectionFunctors, SortingFunctors, StateGemmFunctors>::As<std::variant>;

static_assert(std::is_trivially_copyable_v<Functor>);

}  // namespace graven::dnn::portable
