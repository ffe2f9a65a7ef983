#include "opr/random.h"

#include <graven/lite.hpp>

#include "dnn/math/philox.h"
#include "passes/pipeline.h"
#include "serialization/model_file.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

using Draws = std::vector<std::vector<float>>;

// Two outputs in each of enough runs for a GPU to replay a recording.
Draws draws_of(lite::Context& context) {
  Draws draws;
  for (int run = 0; run < 6; ++run) {
    context.run();
    for (const char* name : {"y0", "y1"}) {
      const std::span<const float> values = context.output(name).values<float>();
      draws.emplace_back(values.begin(), values.end());
    }
  }
  return draws;
}

lite::Context two_draws(const lite::Options& options, uint64_t second_sequence = 2) {
  Fixture f;
  const auto draw = [&](uint64_t sequence) {
    return opr::random(opr::random_key(*f.graph, sequence), {}, {20000});
  };
  const GraphPtr graph = f.finish({draw(1), draw(second_sequence)});
  return lite::Context(lite::Model::load(serialization::dump({passes::optimize(graph)}), options));
}

bool are_distinct(const Draws& draws) {
  return std::set(draws.begin(), draws.end()).size() == draws.size();
}

TEST_CASE("Philox gives the known answers of Random123") {
  using dnn::math::philox;
  CHECK(std::ranges::equal(philox(0, 0, 0).words,
                           std::array{0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U}));
  CHECK(std::ranges::equal(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e).words,
                           std::array{0xd16cfe09U, 0x94fdccebU, 0x5001e420U, 0x24126ea1U}));
}

TEST_CASE("each node draws new numbers on each run, which the seed alone decides", "[cuda]") {
  const std::string device = GENERATE("cpu", "cuda");
  if (device == "cuda") SKIP_WITHOUT_GPU();
  lite::Context reference = two_draws({.device = "reference", .threads = 1});
  reference.set_seed(7);
  const Draws expected = draws_of(reference);
  CHECK(are_distinct(expected));

  lite::Context context = two_draws({.device = device, .threads = 3});
  CHECK((draws_of(context) != expected));
  context.set_seed(7);
  CHECK((draws_of(context) == expected));

  lite::Context sharing_a_sequence = two_draws({.device = device}, 1);
  CHECK(are_distinct(draws_of(sharing_a_sequence)));
}

}  // namespace
}  // namespace graven::test
