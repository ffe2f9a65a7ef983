#pragma once

#include <string>

namespace graven::importer {

// What an ONNX file declares about itself, in its own words, as JSON: "inputs" and "outputs", each with a
// "name", ONNX's number for its "type" and a "shape" of numbers, names and nulls, or null without a rank; and
// "meta", with the fields of ONNX Runtime's ModelMetadata.
std::string onnx_signature(const std::string& path);

}  // namespace graven::importer
