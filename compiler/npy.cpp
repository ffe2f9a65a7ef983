#include "compiler/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/file.h"
#include "dnn/geometry.h"

namespace graven::compiler {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// In the order of DType. NumPy has no bfloat16, and saves that of ml_dtypes as two raw bytes.
constexpr std::array<std::string_view, kDTypes.size()> kCodes = {"f4", "f2", "f8", "i1", "u1", "i4", "i8",
                                                                 "b1", "V2", "i2", "u2", "u4", "u8"};

// The header is a Python dict. This gives the text from the value of a key on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(' ', header.find(':', header.find(key)) + 1);
  require(header.find(key) != header.npos && start != header.npos, "its header has no '{}'", key);
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('(') && text.find(')') != text.npos, "its shape is malformed");
  Shape shape;
  for (size_t at = 0; text[at = text.find_first_not_of(" ,L", at + 1)] != ')';) {
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    require(error == std::errc() && shape.size() <= kMaxRank, "its shape is malformed or has too many axes");
    at = end - text.data() - 1;
  }
  return shape;
}

Tensor parse(std::string_view file) {
  require(!file.starts_with("PK"), "it is a zip archive, such as .npz, not one .npy array");
  require(file.starts_with(kMagic), "it is not a .npy file");
  require(file.size() >= 12, "it is cut short");
  const size_t header_start = file[kMagic.size()] == 1 ? 10 : 12;
  size_t header_size = 0;
  std::memcpy(&header_size, file.data() + 8, header_start - 8);
  require(header_start + header_size <= file.size(), "it is cut short");
  const std::string_view header = file.substr(header_start, header_size);
  const std::string_view data = file.substr(header_start + header_size);

  std::string_view type = value_of(header, "descr").substr(1);
  type = type.substr(0, type.find_first_of("'\""));
  const auto* code = std::ranges::find(kCodes, type.substr(type.empty() ? 0 : 1));
  require(code != kCodes.end(), "its element type '{}' is not supported", type);
  const TensorDesc desc{static_cast<DType>(code - kCodes.begin()), parse_shape(value_of(header, "shape"))};
  require(data.size() >= desc.bytes(), "it is cut short: {} takes {} bytes, and it has {}", desc,
          desc.bytes(), data.size());

  Shape strides = contiguous_strides(desc.shape);
  if (value_of(header, "fortran_order").starts_with("True")) {
    strides = contiguous_strides({desc.shape.rbegin(), desc.shape.rend()});
    std::ranges::reverse(strides);
  }
  const dnn::Indexer source = dnn::make_indexer(desc.shape, strides);
  const int64_t size = size_of(desc.dtype);
  return Tensor::build(desc, [&](void* elements) {
    auto* out = static_cast<char*>(elements);
    for (int64_t i = 0, count = desc.count(); i < count; ++i, out += size) {
      std::copy_n(data.data() + source(i) * size, size, out);
      if (type[0] == '>') std::reverse(out, out + size);
      if (desc.dtype == DType::Bool) *out = *out != 0 ? 1 : 0;
    }
  });
}

}  // namespace

Tensor read_npy(const std::string& path) {
  const FileContents file = FileContents::read(path);
  return with_context([&] { return fmt::format("cannot read '{}'", path); },
                      [&] { return parse(file.text()); });
}

void write_npy(const Tensor& tensor, AtomicFile& file) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', kCodes[static_cast<size_t>(tensor.dtype())],
                  join(tensor.shape()), tensor.shape().size() == 1 ? "," : "");
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  const std::string start = std::string(kMagic) + '\1' + '\0' + static_cast<char>(header.size()) +
                            static_cast<char>(header.size() >> 8) + header;
  file.write(std::as_bytes(std::span(start)));
  file.write(tensor.bytes());
}

void write_npy(const Tensor& tensor, const std::string& path) {
  AtomicFile file(path);
  write_npy(tensor, file);
  file.commit();
}

}  // namespace graven::compiler
