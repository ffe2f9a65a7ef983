#include "test/support/checksums.h"

#include <cstring>

#include "base/hash.h"
#include "base/shape.h"

namespace graven::test {
namespace {

constexpr size_t kFileSize = 16, kGraphSize = 24, kGraphChecksum = 32, kHeaderChecksum = 56,
                 kHeaderBytes = 64;

void put(std::span<std::byte> file, size_t offset, uint64_t value) {
  std::memcpy(&file[offset], &value, sizeof(value));
}

Bytes graph_of(Bytes file) {
  uint64_t size = 0;
  std::memcpy(&size, &file[kGraphSize], sizeof(size));
  return file.subspan(kHeaderBytes, std::min(size, file.size() - kHeaderBytes));
}

}  // namespace

std::optional<FileParts> parts_of(Bytes file) {
  if (file.size() <= kHeaderBytes) return std::nullopt;
  const Bytes graph = graph_of(file);
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(graph.data()), graph.size());
  const size_t start = kHeaderBytes + round_up(std::ssize(graph), kAlignment);
  if (start > file.size() || !schema::VerifyModelBuffer(verifier)) return std::nullopt;
  return FileParts{schema::GetModel(graph.data()), file.subspan(start)};
}

void repair_checksums(std::span<std::byte> file) {
  if (file.size() < kHeaderBytes) return;
  if (const std::optional<FileParts> parts = parts_of(file)) {
    // Found first and written afterwards, since the parts of a FlatBuffer may overlap.
    std::vector<std::pair<size_t, uint64_t>> repairs;
    const auto repair = [&](const schema::Segment* stored) {
      schema::Segment segment;
      std::memcpy(&segment, stored, sizeof(segment));
      const Bytes rest = parts->segments.subspan(std::min(segment.offset(), parts->segments.size()));
      repairs.emplace_back(reinterpret_cast<const std::byte*>(stored) - file.data() + 2 * sizeof(uint64_t),
                           checksum(rest.first(std::min(segment.size(), rest.size()))));
    };
    for (const schema::Node* node : *parts->model->nodes()) {
      if (node->value() != nullptr) repair(node->value()->data());
    }
    for (const schema::Blob* blob : *parts->model->blobs()) repair(blob->data());
    for (const auto& [offset, value] : repairs) put(file, offset, value);
  }
  put(file, kFileSize, file.size());
  put(file, kGraphChecksum, checksum(graph_of(file)));
  put(file, kHeaderChecksum, checksum(file.first(kHeaderChecksum)));
}

std::vector<std::byte> with_graph(Bytes file, const schema::ModelParam& model) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Model::Pack(builder, &model));
  std::vector<std::byte> result(file.begin(), file.begin() + kHeaderBytes);
  put(result, kGraphSize, builder.GetSize());
  result.resize(kHeaderBytes + round_up(builder.GetSize(), kAlignment));
  std::memcpy(&result[kHeaderBytes], builder.GetBufferPointer(), builder.GetSize());
  const Bytes segments = parts_of(file).value().segments;
  result.insert(result.end(), segments.begin(), segments.end());
  repair_checksums(result);
  return result;
}

}  // namespace graven::test
