#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <graven/lite.hpp>

#include "opr/indexing.h"
#include "opr/matmul.h"
#include "opr/source.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// Sanitizers hold freed memory back, and look for leaks themselves.
constexpr const char* kTags = "[flat-memory]";

int64_t count_mapped_pages() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages;
}

struct Holdings {
  int64_t heap_bytes = static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  int64_t open_files = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  int64_t mapped_pages = count_mapped_pages();
};

// The first rounds fill the caches, which are bounded.
void check_flat(int rounds, FunctionRef<void(int round)> action) {
  for (int round = 0; round < 200; ++round) action(round);
  const Holdings before;
  for (int round = 0; round < rounds; ++round) action(round);
  const Holdings after;
  CHECK(after.heap_bytes - before.heap_bytes < 16'000);
  CHECK(after.mapped_pages - before.mapped_pages < 256);
  CHECK(after.open_files == before.open_files);
}

std::string saved_model() {
  Fixture f;
  const Var tokens = opr::input(*f.graph, "tokens", DType::Int64, {Dim::symbol("length")});
  const Var y = opr::matmul(opr::gather(f.weight({10, 16}), tokens), f.weight({16, 16}));
  serialization::save({f.finish({y})}, temporary_path("flat.gvn"));
  return temporary_path("flat.gvn");
}

void run(lite::Context& context, int64_t length, int64_t token = 0) {
  const std::vector tokens(length, token);
  context.set_input("tokens", tokens.data(), {length});
  context.run();
}

TEST_CASE("100,000 runs keep memory flat, with failures and more shapes than there are plans", kTags) {
  lite::Context context(lite::Model::load(saved_model(), {.threads = 1}));
  int failures = 0;
  check_flat(100'000, [&](int round) {
    try {
      run(context, 1 + round / 4 % 50, round % 100 == 0 ? 10 : 0);
    } catch (const lite::Error&) {
      ++failures;
    }
  });
  CHECK(failures == 1002);
}

TEST_CASE("1,000 loads keep memory flat", kTags) {
  const std::string path = saved_model();
  check_flat(1000, [&](int) {
    lite::Context context(lite::Model::load(path, {.threads = 1}));
    run(context, 3);
  });
}

}  // namespace
}  // namespace graven::test
