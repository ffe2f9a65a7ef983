#pragma once

#include "importer/converter.h"

// ONNX Runtime's own operators, which its optimiser, its quantisers and its model builder write.
namespace graven::importer::microsoft {

Converters attention_converters();
Converters block_quantized_converters();
Converters decoder_converters();
Converters diffusion_converters();
Converters dynamic_quantization_converters();
Converters expert_converters();
Converters fused_converters();
Converters linear_attention_converters();
Converters normalization_converters();
Converters rotary_converters();

}  // namespace graven::importer::microsoft
