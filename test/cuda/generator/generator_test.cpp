// What can be tested of generated kernels without a GPU.
#include <filesystem>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "dnn/cuda/loops/generator/compiler.h"
#include "dnn/cuda/loops/generator/source.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/source.h"
#include "runtime/context.h"
#include "test/support/loops.h"

namespace graven::test {
namespace {

namespace fs = std::filesystem;
using namespace dnn::cuda;

constexpr int kMultiprocessors = 100;

// Of the kernels that have run.
std::set<std::string>& sources() {
  static std::set<std::string> all;
  return all;
}

dnn::KernelPtr note_source(const dnn::Fusion& fusion) {
  const std::optional<ScheduledNest> loop = schedule_fusion(fusion, kMultiprocessors);
  if (!loop) return nullptr;
  return dnn::make_kernel(
      [text = print_loop(form_of(*loop)).text](const dnn::Call&) { sources().insert(text); });
}

std::set<std::string> sources_of(const Fixture& f) {
  runtime::Context context(std::make_shared<runtime::Model>(f.graph, device_with_loops(note_source)));
  for (size_t input = 0; input < f.inputs.size(); ++input) context.set_input(input, f.inputs[input]);
  context.run();
  return std::exchange(sources(), {});
}

bool is_cubin(const std::string& binary) {
  return binary.starts_with("\177ELF");
}

TEST_CASE("generated sources compile", "[loops]") {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Fixture f(std::array{DType::Float32, DType::Float16, DType::Float64}[seed % 3]);
    random_loop_graph(f, seed);
    const Compiler compiler(seed % 2 == 0 ? 80 : 90, DiskCache({}));
    for (const std::string& source : sources_of(f)) {
      INFO(source);
      CHECK(is_cubin(compiler.compile(source)));
    }
  }
}

TEST_CASE("long lines compile, as PTX for a GPU that is newer than NVRTC", "[loops]") {
  Fixture f(DType::Float16);
  const Var sum = f.input({2, 40000}) + f.input({40000});
  f.finish({sum, opr::softmax(sum)});
  const std::set<std::string> texts = sources_of(f);
  REQUIRE(texts.size() == 1);
  CHECK_THAT(Compiler(9990, DiskCache({})).compile(*texts.begin()), GRAVEN_CONTAINS(".entry fused_loop"));
}

TEST_CASE("sources with 64-bit indices compile", "[loops]") {
  Fixture f;
  const Var x = opr::reshape(opr::broadcast_to(f.input({5, 20001}), {1 << 20, 5, 20001}), {-1, 20001});
  const Var picked = opr::gather(x, f.input_of(Tensor::of<int64_t>({3}, {1, -2, 3})));
  f.finish({GENERATE(false, true) ? opr::softmax(picked) : opr::transpose(picked, {1, 0})});
  const std::set<std::string> texts = sources_of(f);
  REQUIRE(texts.size() == 1);
  CHECK_THAT(*texts.begin(), GRAVEN_CONTAINS("using Index = int64_t"));
  CHECK(is_cubin(Compiler(90, DiskCache({})).compile(*texts.begin())));
}

TEST_CASE("more kernels than cores compile side by side", "[loops]") {
  const Compiler compiler(80, DiskCache({}));
  std::vector<std::future<std::string>> binaries(2 * std::thread::hardware_concurrency() + 3);
  for (std::future<std::string>& binary : binaries)
    binary = std::async(std::launch::async, [&] { return compiler.compile("__global__ void nothing() {}"); });
  for (std::future<std::string>& binary : binaries) CHECK(is_cubin(binary.get()));
}

TEST_CASE("a source holds no extent, constant or name", "[loops]") {
  std::set<std::string> all;
  for (int64_t tokens : {5, 6, 77, 512}) {
    Fixture f(DType::Float16);
    const Var ids = opr::input(*f.graph, fmt::format("ids{}", tokens), DType::Int64, {tokens});
    f.inputs.push_back(f.random({DType::Int64, {tokens}}, 0, 9));
    const Var x = opr::gather(f.weight({9 + tokens, 768}), ids) * static_cast<double>(tokens);
    f.finish({opr::layer_norm({x}, {.epsilon = 1.0 / static_cast<double>(tokens)})[0]});
    all.merge(sources_of(f));
  }
  CHECK(all.size() == 1);
}

size_t files_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

TEST_CASE("the disk cache gives back only what was put in", "[loops]") {
  const fs::path folder = temporary_path("cache/kernels");
  fs::remove_all(folder);
  DiskCache(folder).insert("key", "value");
  const DiskCache cache(folder);
  REQUIRE(cache.find("key") == "value");
  REQUIRE(files_in(folder) == 1);
  const fs::path file = *fs::directory_iterator(folder);
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  CHECK(!cache.find("other"));

  SECTION("not from a file that is damaged or cut short") {
    for (size_t size = fs::file_size(file); size-- > 0;) {
      std::fstream(file).seekp(static_cast<std::streamoff>(size)).put('?');
      CHECK(!cache.find("key"));
      cache.insert("key", "value");
      fs::resize_file(file, size);
      CHECK(!cache.find("key"));
      cache.insert("key", "value");
      CHECK(cache.find("key") == "value");
    }
  }
  SECTION("not from a folder that others may write to") {
    fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
    CHECK(!DiskCache(folder).find("key"));
  }
  SECTION("and nothing where it cannot write") {
    const DiskCache below_file(file / "kernels");
    below_file.insert("key", "value");
    CHECK(!below_file.find("key"));
    fs::remove_all(folder);
    cache.insert("key", "value");
    CHECK(!cache.find("key"));
  }
  SECTION("until it has too many") {
    for (int key = 0; key < 8; ++key) cache.insert(std::to_string(key), "value");
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    CHECK(!DiskCache(folder, 8).find("key"));
    CHECK(files_in(folder) == 4);
  }
}

TEST_CASE("a kernel is cached for its source and architecture", "[loops]") {
  const fs::path folder = temporary_path("compiled");
  const std::string source = "__global__ void nothing() {}";
  const std::string binary = Compiler(80, DiskCache(folder)).compile(source);
  const fs::path file = *fs::directory_iterator(folder);
  const fs::file_time_type earlier = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, earlier);
  CHECK(Compiler(80, DiskCache(folder)).compile(source) == binary);
  CHECK(fs::last_write_time(file) == earlier);
  CHECK(Compiler(90, DiskCache(folder)).compile(source) != binary);
  CHECK(Compiler(80, DiskCache(folder)).compile(source + " __global__ void more() {}") != binary);
  CHECK(files_in(folder) == 3);
}

}  // namespace
}  // namespace graven::test
