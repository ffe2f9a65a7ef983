#include "base/atomic_file.h"

#include <filesystem>
#include <fstream>

#include "base/file.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a transaction that fails halfway through its commit puts the old files back") {
  const fs::path folder = temporary_path("transaction");
  fs::create_directories(folder / "vanishes");
  for (const char* name : {"replaced", "removed"}) std::ofstream(folder / name) << name;
  {
    FileTransaction files;
    files.remove(folder / "removed");
    for (const char* name : {"replaced", "added", "vanishes/last"})
      files.write(folder / name, [](AtomicFile& file) { file.write(std::as_bytes(std::span("new"))); });
    fs::remove_all(folder / "vanishes");
    CHECK_REFUSED(files.commit(), "vanishes/last");
  }
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 2);
  for (const char* name : {"replaced", "removed"}) CHECK(FileContents::read(folder / name).text() == name);
}

}  // namespace
}  // namespace graven::test
