#pragma once

#include <string>
#include <vector>

namespace graven {

// While it lives, this thread refuses to replace or remove a file that it has opened for reading since, under
// any of that file's names. A job that reads files and writes others holds one. They may nest.
class ProtectedInputs {
 public:
  // `earlier` are files that the job has read before.
  explicit ProtectedInputs(std::vector<std::string> earlier = {});
  ProtectedInputs(const ProtectedInputs&) = delete;
  ProtectedInputs& operator=(const ProtectedInputs&) = delete;
  ~ProtectedInputs();

  // Absolute.
  const std::vector<std::string>& paths() const { return paths_; }

  // These apply to all that live on this thread. InputFile and AtomicFile call them.
  static void add(const std::string& path);
  static void require_none_is(const std::string& output);

 private:
  std::vector<std::string> paths_;
  ProtectedInputs* outer_;
};

}  // namespace graven
