#include "importer/file_kinds.h"

namespace graven::importer {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kLfsPointer = "version https://git-lfs";
constexpr std::string_view kCheckpoint =
    "a PyTorch checkpoint; export the model with torch.export to a file named *.pt2";

struct Signature {
  size_t offset;
  std::string_view bytes, kind;
};

constexpr Signature kSignatures[] = {
    {0, kLfsPointer, "a Git LFS pointer; 'git lfs pull' fetches the real file"},
    {0, "\x80\x02\x8a\x0a", kCheckpoint},
    {0, "\x80\x03", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x80\x05", "a Python pickle"},
    {0, "PK\x03\x04", "a zip archive"},
    {0, "\x1f\x8b", "a gzip archive"},
    {0, "\x89HDF", "an HDF5 file, such as Keras saves"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x89GVN", "a Graven file, which is compiled already"},
    {0, "<!DOCTYPE", "a web page"},
    {0, "<!doctype", "a web page"},
    {0, "<html", "a web page"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "in ONNX Runtime's own format"},
    {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights but no graph"},
};

}  // namespace

bool is_lfs_pointer(std::string_view file) {
  return file.starts_with(kLfsPointer);
}

std::string_view kind_of_file(std::string_view file) {
  constexpr size_t kFirstEntry = 1024;
  if (file.starts_with("PK") && file.substr(0, kFirstEntry).find("/data") != file.npos) return kCheckpoint;
  for (const auto& [offset, bytes, kind] : kSignatures) {
    if (offset < file.size() && file.substr(offset).starts_with(bytes)) return kind;
  }
  return {};
}

}  // namespace graven::importer
