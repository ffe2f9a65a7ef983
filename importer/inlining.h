#pragma once

#include "importer/onnx_file.h"

namespace graven::importer {

// Refuses functions that recurse, nest too deeply, or would give too many nodes once they are inlined. It
// takes time in proportion to the file, however many that would be. Gives that number.
size_t check_inlining(const OnnxModel& model);

}  // namespace graven::importer
