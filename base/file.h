#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

#include "base/memory.h"

namespace graven {

// A regular file, open for reading. Other programs may write to it meanwhile.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  // As it was on opening.
  size_t size() const { return status_.st_size; }
  // False if the file ends too soon.
  [[nodiscard]] bool read(size_t offset, std::span<std::byte> target) const;
  // Whether it has been written to since it was opened.
  bool has_changed() const;

 private:
  std::string path_;
  int descriptor_;
  struct stat status_{};
};

// Read-only bytes of a file. Copies of this object share them.
class FileContents {
 public:
  FileContents() = default;

  // In memory.
  static FileContents read(const InputFile& file, size_t offset, size_t size);
  static FileContents read(const std::string& path);
  // A private copy too, but a large one is mapped from a nameless temporary file if that can be written. It
  // then takes memory only for the pages that are in use.
  static FileContents snapshot(const InputFile& file, size_t offset, size_t size);
  static FileContents snapshot(const std::string& path);
  // Shares the file's pages: writing to the file changes these bytes, and cutting it short kills their
  // reader.
  static FileContents map(const InputFile& file);
  static FileContents copy_of(Bytes bytes);

  Bytes bytes() const { return {data_.get(), size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), size_}; }
  FileContents part(size_t offset, size_t size) const;
  // A hint that the bytes need not stay resident. Mapped ones are read again if touched.
  void release_pages() const;

 private:
  FileContents(std::shared_ptr<const std::byte> data, size_t size, bool is_mapped)
      : data_(std::move(data)), size_(size), is_mapped_(is_mapped) {}

  std::shared_ptr<const std::byte> data_;
  size_t size_ = 0;
  bool is_mapped_ = false;
};

// Fails with "cannot ACTION 'PATH'" and the text of errno.
void require_success(bool succeeded, std::string_view action, const std::string& path);

}  // namespace graven
