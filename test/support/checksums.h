#pragma once

#include <optional>
#include <span>
#include <vector>

#include "schema/model.h"

// Makes .gvn files that no writer would, yet whose checksums hold. It follows docs/file-format.md.
namespace graven::test {

struct FileParts {
  const schema::Model* model;
  std::span<const std::byte> segments;
};

// Nothing unless the FlatBuffer is well formed.
std::optional<FileParts> parts_of(std::span<const std::byte> file);

// Sets the file's size and every checksum that can be found.
void repair_checksums(std::span<std::byte> file);

// The segments of a well-formed file under another graph.
std::vector<std::byte> with_graph(std::span<const std::byte> file, const schema::ModelParam& model);

}  // namespace graven::test
