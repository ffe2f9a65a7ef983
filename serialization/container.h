#pragma once

#include <memory>
#include <string>
#include <vector>

#include <map>
#include "base/file.h"
#include "base/fork_guard.h"
#include "base/function_ref.h"
#include "base/tensor.h"

// The bytes of a .gvn file: a header, a FlatBuffer, then aligned segments. See docs/file-format.md.
namespace graven::serialization {

inline constexpr uint32_t kFormatVersion = 2;

// Whether it is named or begins as a .gvn file does.
bool is_model_file(const std::string& path);

struct SegmentRef {
  uint64_t offset, size, checksum;
};

class ContainerWriter {
 public:
  // The bytes must stay valid until `write`. Equal ones share a segment.
  SegmentRef add_segment(Bytes bytes);
  void write(Bytes flatbuffer, FunctionRef<void(Bytes)> sink) const;

 private:
  std::vector<Bytes> segments_;
  std::multimap<uint64_t, std::pair<Bytes, SegmentRef>> by_checksum_;
  uint64_t segments_size_ = 0;
};

// The bytes of a blob, left in their file until they are needed. The model can do without them, so no harm is
// done if the file changes first.
class BlobInFile final : public Storage {
 public:
  // The offset counts from the start of the file.
  BlobInFile(std::shared_ptr<const InputFile> file, SegmentRef ref, std::string complaint)
      : file_(std::move(file)), ref_(ref), complaint_(std::move(complaint)) {}

  // Null for a blob that lies in memory or in a mapping.
  static std::shared_ptr<const BlobInFile> of(const Tensor& blob);

  // False if they are gone, because the file has changed. Damage to an unchanged file is an error.
  [[nodiscard]] bool read_into(std::byte* target) const;
  // Reads them on the first call, and keeps them.
  const std::byte* data() const override;

 private:
  bool read_from_file(std::byte* target) const;

  std::shared_ptr<const InputFile> file_;
  SegmentRef ref_;
  std::string complaint_;
  mutable ForkSafeMutex mutex_;
  mutable Buffer kept_;
};

// Checks the header and the FlatBuffer's checksum on opening, and each segment's on its first use.
class Container {
 public:
  // Nothing that it gives out depends on the file staying as it is.
  static Container read(const std::string& path);
  static Container map(const std::string& path);
  // Keeps a copy of the bytes.
  static Container copy_of(Bytes bytes);

  Bytes flatbuffer() const { return flatbuffer_.bytes(); }
  // Called once, before `weight`: the weights lie in this many bytes from the first segment on.
  void take_weights(uint64_t bytes);
  // `what` names the segment if it turns out to be damaged.
  std::shared_ptr<const Storage> weight(SegmentRef ref, const std::string& what) const;
  std::shared_ptr<const Storage> blob(SegmentRef ref, const std::string& what) const;
  // As in "'model.gvn'".
  const std::string& name() const { return name_; }

 private:
  using ReadPart = FunctionRef<FileContents(size_t offset, size_t size)>;

  Container(std::string name, size_t file_size, ReadPart read_part);
  static Container viewing(std::string name, const FileContents& whole);
  std::string complaint_about(const std::string& what) const;

  std::string name_;
  uint64_t segments_start_ = 0, segments_size_ = 0;
  FileContents flatbuffer_;
  FileContents segments_;                  // With a `file_`, only those of the weights.
  std::shared_ptr<const InputFile> file_;  // Null if all segments are in memory or mapped.
};

}  // namespace graven::serialization
