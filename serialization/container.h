#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/tensor.h"

// The bytes of a .gvn file: a header, a FlatBuffer, then aligned segments. See docs/file-format.md.
namespace graven::serialization {

inline constexpr uint32_t kFormatVersion = 1;

struct SegmentRef {
  uint64_t offset, size, checksum;
};

class ContainerWriter {
 public:
  // The bytes must stay valid until `write`.
  SegmentRef add_segment(Bytes bytes);
  void write(Bytes flatbuffer, FunctionRef<void(Bytes)> sink) const;

 private:
  std::vector<Bytes> segments_;
  uint64_t segments_size_ = 0;
};

// Checks the header and the FlatBuffer's checksum on opening, and each segment's on its first use.
class Container {
 public:
  static Container map(const std::string& path);
  // Keeps a copy of the bytes.
  static Container copy_of(Bytes bytes);

  Bytes flatbuffer() const { return flatbuffer_; }
  // `what` names the segment if it turns out to be damaged.
  std::shared_ptr<const Storage> segment(SegmentRef ref, const std::string& what) const;
  // As in "'model.gvn'".
  const std::string& name() const { return name_; }

 private:
  Container(std::string name, Bytes bytes, std::shared_ptr<const void> owner, const MappedFile* file);

  std::string name_;
  std::shared_ptr<const void> owner_;
  const MappedFile* file_;  // Null for bytes in memory.
  Bytes flatbuffer_;
  Bytes segments_;
};

}  // namespace graven::serialization
