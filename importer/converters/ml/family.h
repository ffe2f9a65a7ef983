#pragma once

#include "importer/converter.h"

// The operators of ai.onnx.ml, as scikit-learn, XGBoost and LightGBM are exported.
namespace graven::importer::ml {

Converters feature_converters();
Converters linear_converters();
Converters tree_converters();

}  // namespace graven::importer::ml
