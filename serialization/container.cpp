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

// `bytes` are the first of the file.
Header read_header(Bytes bytes, size_t file_size, const std::string& name) {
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
  require(file_size >= header.file_size, "{} is cut short: it has {} of {} bytes", name, file_size,
          header.file_size);
  require(file_size == header.file_size, "{} is damaged: it has {} bytes instead of {}", name, file_size,
          header.file_size);
  require(header.flatbuffer_size < INT32_MAX && header.segments_start() <= header.file_size,
          "{} is damaged: its graph does not fit in it", name);
  return header;
}

void require_within(SegmentRef ref, uint64_t size, const std::string& what) {
  require(ref.offset % kAlignment == 0 && ref.offset <= size && ref.size <= size - ref.offset,
          "the data of {} lies outside the file", what);
}

class SegmentStorage final : public Storage {
 public:
  SegmentStorage(FileContents contents, uint64_t expected, std::string complaint)
      : contents_(std::move(contents)), expected_(expected), complaint_(std::move(complaint)) {}

  const std::byte* data() const override {
    if (!verified_.load(std::memory_order_relaxed)) {
      require(checksum(contents_.bytes()) == expected_, "{}", complaint_);
      verified_.store(true, std::memory_order_relaxed);
    }
    return contents_.bytes().data();
  }

  uint64_t fingerprint(int64_t bytes) const override {
    return bytes == contents_.bytes().size() ? expected_ : Storage::fingerprint(bytes);
  }

  void release_pages() const override { contents_.release_pages(); }

 private:
  FileContents contents_;
  uint64_t expected_;
  std::string complaint_;
  mutable std::atomic<bool> verified_ = false;
};

}  // namespace

bool is_model_file(const std::string& path) {
  if (path.ends_with(".gvn")) return true;
  std::array<char, kMagic.size()> start{};
  return InputFile(path).read(0, std::as_writable_bytes(std::span(start))) && start == kMagic;
}

SegmentRef ContainerWriter::add_segment(Bytes bytes) {
  const SegmentRef ref{segments_size_, bytes.size(), checksum(bytes)};
  for (auto [known, end] = by_checksum_.equal_range(ref.checksum); known != end; ++known) {
    const auto& [same, its_ref] = known->second;
    if (same.size() == bytes.size() &&
        (bytes.empty() || std::memcmp(same.data(), bytes.data(), bytes.size()) == 0))
      return its_ref;
  }
  by_checksum_.insert({ref.checksum, {bytes, ref}});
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

std::shared_ptr<const BlobInFile> BlobInFile::of(const Tensor& blob) {
  return std::dynamic_pointer_cast<const BlobInFile>(blob.storage());
}

bool BlobInFile::read_into(std::byte* target) const {
  const std::lock_guard lock(mutex_);
  if (!kept_) return read_from_file(target);
  std::copy_n(kept_.get(), ref_.size, target);
  return true;
}

bool BlobInFile::read_from_file(std::byte* target) const {
  const std::span bytes(target, ref_.size);
  if (file_->read(ref_.offset, bytes) && checksum(bytes) == ref_.checksum) return true;
  require(file_->has_changed(), "{}", complaint_);
  return false;
}

const std::byte* BlobInFile::data() const {
  const std::lock_guard lock(mutex_);
  if (!kept_) {
    Buffer bytes = allocate_host(static_cast<int64_t>(ref_.size));
    require(read_from_file(bytes.get()), "'{}' has changed since it was opened", file_->path());
    kept_ = std::move(bytes);
  }
  return kept_.get();
}

Container::Container(std::string name, size_t file_size, ReadPart read_part) : name_(std::move(name)) {
  const FileContents start = read_part(0, std::min(file_size, sizeof(Header)));
  const Header header = read_header(start.bytes(), file_size, name_);
  flatbuffer_ = read_part(sizeof(Header), header.flatbuffer_size);
  require(checksum(flatbuffer()) == header.flatbuffer_checksum, "{} is damaged: its graph fails its checksum",
          name_);
  segments_start_ = header.segments_start();
  segments_size_ = file_size - segments_start_;
}

Container Container::viewing(std::string name, const FileContents& whole) {
  Container container(std::move(name), whole.bytes().size(),
                      [&](size_t offset, size_t size) { return whole.part(offset, size); });
  container.segments_ = whole.part(container.segments_start_, container.segments_size_);
  return container;
}

Container Container::read(const std::string& path) {
  const auto file = std::make_shared<const InputFile>(path);
  Container container(fmt::format("'{}'", path), file->size(),
                      [&](size_t offset, size_t size) { return FileContents::read(*file, offset, size); });
  container.file_ = file;
  return container;
}

Container Container::map(const std::string& path) {
  return viewing(fmt::format("'{}'", path), FileContents::map(InputFile(path)));
}

Container Container::copy_of(Bytes bytes) {
  return viewing("the model in memory", FileContents::copy_of(bytes));
}

void Container::take_weights(uint64_t bytes) {
  if (file_) segments_ = FileContents::snapshot(*file_, segments_start_, std::min(bytes, segments_size_));
}

std::string Container::complaint_about(const std::string& what) const {
  return fmt::format("{} is damaged: the data of {} fails its checksum", name_, what);
}

std::shared_ptr<const Storage> Container::weight(SegmentRef ref, const std::string& what) const {
  require_within(ref, segments_.bytes().size(), what);
  return std::make_shared<SegmentStorage>(segments_.part(ref.offset, ref.size), ref.checksum,
                                          complaint_about(what));
}

std::shared_ptr<const Storage> Container::blob(SegmentRef ref, const std::string& what) const {
  if (!file_) return weight(ref, what);
  require_within(ref, segments_size_, what);
  ref.offset += segments_start_;
  return std::make_shared<BlobInFile>(file_, ref, complaint_about(what));
}

}  // namespace graven::serialization
