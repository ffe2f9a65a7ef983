#include "dnn/cpu/thread_pool.h"

#include "base/error.h"
#include "dnn/cpu/processor.h"
#include "test/support/catch.h"

namespace graven::test {
namespace {

TEST_CASE("the pool runs each task once, also after one has thrown") {
  dnn::cpu::ThreadPool pool(4);
  CHECK_REFUSED(pool.for_each(9, [](int64_t index, int) { require(index != 7, "task 7"); }), "task 7");
  for (int count = 0; count < 300; ++count) {
    std::vector<int> runs(count);
    pool.for_each(count, [&](int64_t index, int) { ++runs[index]; });
    pool.for_ranges(count, 1000, [&](dnn::Range range, int) {
      for (int64_t index = range.begin; index < range.end; ++index) ++runs[index];
    });
    REQUIRE(runs == std::vector<int>(count, 2));
  }
}

TEST_CASE("the caller's float mode is restored") {
  volatile float tiny = 1e-30F;
  {
    const dnn::cpu::FlushDenormals flush;
  }
  CHECK(tiny * 1e-10F > 0);
}

}  // namespace
}  // namespace graven::test
