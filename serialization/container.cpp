#include "serialization/container.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/hash.h"

namespace graven::serialization {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are mapped as they are stored");

// Like PNG's, it shows a transfer that dropped the high bit or changed line endings.
constexpr std::array<char, 8> kMagic = {'\x89', 'G', 'V', 'N', '\r', '\n', '\x1a', '\n'};

struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t unused = 0;
  uint64_t file_size = 0;
  uint64_t flatbuffer_size = 0;
  uint64_t flatbuffer_checksum = 0;
  std::array<uint64_t, 2> reserved = {};
  uint64_t header_checksum = 0;

  Bytes bytes() const { return std::as_bytes(std::span(this, 1)); }
  uint64_t computed_checksum() const { return checksum(bytes().first(offsetof(Header, header_checksum))); }
  uint64_t segments_start() const { return sizeof(Header) + round_up(flatbuffer_size, kAlignment); }
};
static_assert(sizeof(Header) == kAlignment);

Header read_header(Bytes bytes, const std::string& name) {
  require(!bytes.empty(), "{} is empty", name);
  if (std::memcmp(bytes.data(), kMagic.data(), std::min(bytes.size(), kMagic.size())) != 0) {
    // An ONNX file opens with its IR version, field 1.
    fail("{} is not a Graven model{}", name,
         bytes[0] == std::byte{0x08} ? "; if it is an ONNX model, run 'graven compile' on it first" : "");
  }
  require(bytes.size() >= sizeof(Header), "{} is cut short: it has only {} bytes", name, bytes.size());
  Header header;
  std::memcpy(&header, bytes.data(), sizeof(Header));
  require(header.header_checksum == header.computed_checksum() && header.version != 0,
          "{} is damaged: its header fails its checksum", name);
  require(header.version <= kFormatVersion,
          "{} has format version {}, but this Graven reads up to version {}", name, header.version,
          kFormatVersion);
  require(bytes.size() >= header.file_size, "{} is cut short: it has {} of {} bytes", name, bytes.size(),
          header.file_size);
  require(bytes.size() == header.file_size, "{} is damaged: it has {} bytes instead of {}", name,
          bytes.size(), header.file_size);
  require(header.flatbuffer_size < INT32_MAX && header.segments_start() <= header.file_size,
          "{} is damaged: its graph does not fit in it", name);
  return header;
}

class SegmentStorage final : public Storage {
 public:
  SegmentStorage(Bytes bytes, uint64_t expected, std::string complaint, std::shared_ptr<const void> owner,
                 const MappedFile* file)
      : bytes_(bytes),
        expected_(expected),
        complaint_(std::move(complaint)),
        owner_(std::move(owner)),
        file_(file) {}

  const std::byte* data() const override {
    if (!verified_.load(std::memory_order_relaxed)) {
      require(checksum(bytes_) == expected_, "{}", complaint_);
      verified_.store(true, std::memory_order_relaxed);
    }
    return bytes_.data();
  }

  uint64_t fingerprint(int64_t bytes) const override {
    return bytes == bytes_.size() ? expected_ : Storage::fingerprint(bytes);
  }

  void release_pages() const override {
    if (file_ != nullptr) file_->release_pages(bytes_);
  }

 private:
  Bytes bytes_;
  uint64_t expected_;
  std::string complaint_;
  std::shared_ptr<const void> owner_;
  const MappedFile* file_;
  mutable std::atomic<bool> verified_ = false;
};

}  // namespace

SegmentRef ContainerWriter::add_segment(Bytes bytes) {
  const SegmentRef ref{segments_size_, bytes.size(), checksum(bytes)};
  segments_.push_back(bytes);
  segments_size_ += round_up(std::ssize(bytes), kAlignment);
  return ref;
}

void ContainerWriter::write(Bytes flatbuffer, FunctionRef<void(Bytes)> sink) const {
  Header header{.flatbuffer_size = flatbuffer.size(), .flatbuffer_checksum = checksum(flatbuffer)};
  header.file_size = header.segments_start() + segments_size_;
  header.header_checksum = header.computed_checksum();
  const auto write_padded = [&](Bytes bytes) {
    static constexpr std::array<std::byte, kAlignment> kZeros = {};
    sink(bytes);
    sink(Bytes(kZeros).first(-bytes.size() % kAlignment));
  };
  write_padded(header.bytes());
  write_padded(flatbuffer);
  for (Bytes segment : segments_) write_padded(segment);
}

Container::Container(std::string name, Bytes bytes, std::shared_ptr<const void> owner, const MappedFile* file)
    : name_(std::move(name)), owner_(std::move(owner)), file_(file) {
  const Header header = read_header(bytes, name_);
  flatbuffer_ = bytes.subspan(sizeof(Header), header.flatbuffer_size);
  segments_ = bytes.subspan(header.segments_start());
  require(checksum(flatbuffer_) == header.flatbuffer_checksum, "{} is damaged: its graph fails its checksum",
          name_);
}

Container Container::map(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return {fmt::format("'{}'", path), file->bytes(), file, file.get()};
}

Container Container::copy_of(Bytes bytes) {
  const Tensor copy = Tensor::copy_of({DType::UInt8, {std::ssize(bytes)}}, bytes);
  return {"the model in memory", copy.bytes(), copy.storage(), nullptr};
}

std::shared_ptr<const Storage> Container::segment(SegmentRef ref, const std::string& what) const {
  require(ref.offset % kAlignment == 0 && ref.offset <= segments_.size() &&
              ref.size <= segments_.size() - ref.offset,
          "the data of {} lies outside the file", what);
  return std::make_shared<SegmentStorage>(
      segments_.subspan(ref.offset, ref.size), ref.checksum,
      fmt::format("{} is damaged: the data of {} fails its checksum", name_, what), owner_, file_);
}

}  // namespace graven::serialization
