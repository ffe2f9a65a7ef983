#pragma once

#include "importer/onnx_file.h"

namespace graven::importer {

// Refuses functions that recurse, nest too deeply, or would give too many nodes once they are inlined. It
// takes time in proportion to the file, however many that would be.
void check_inlining(const OnnxModel& model);

}  // namespace graven::importer
