#pragma once

#include <deque>
#include <set>
#include <string>

#include "base/function_ref.h"
#include "base/memory.h"

namespace graven {

// Writes beside `path` and renames on commit, so that `path` is always either the old file or the whole new
// one. It refuses to replace one of the ProtectedInputs.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // With its symbolic links followed.
  const std::string& path() const { return path_; }
  void write(Bytes bytes);
  // Flushes and closes it, so that only the renaming is left.
  void finish();
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
};

// Writes and removes several files: all of them on commit, or none.
class FileTransaction {
 public:
  void write(const std::string& path, FunctionRef<void(AtomicFile&)> fill);
  // Of a symbolic link, this removes the link.
  void remove(const std::string& path);
  void commit();

 private:
  void add_target(const std::string& path);

  std::deque<AtomicFile> written_;
  std::set<std::string> targets_;  // Whatever is at these paths goes.
};

}  // namespace graven
