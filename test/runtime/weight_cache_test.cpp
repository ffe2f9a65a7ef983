#include "loader/open.h"
#include "opr/elemwise.h"
#include "opr/reduce.h"
#include "opr/source.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

std::map<int64_t, int> packings;  // By rows.

// Stands in for Elemwise. It packs its weight anew for each number of rows, and fills its output with that
// number as it finds it in the packed weight.
template <int64_t kPackedBytes>
class PacksPerShape final : public dnn::Kernel {
 public:
  static bool supports(const dnn::Problem&) { return true; }
  explicit PacksPerShape(const dnn::Problem& problem) : output_(problem.outputs[0]) {}

  void prepare(dnn::Weights& weights, dnn::Stream&) override {
    const int64_t rows = output_.shape[0];
    packed_ = weights.pack(1, std::to_string(rows), kPackedBytes, [&](const void*, void* packed) {
      ++packings[rows];
      *static_cast<float*>(packed) = static_cast<float>(rows);
    });
  }
  void run(const dnn::Call& call) override {
    std::fill_n(call.out<float>(), output_.count(), *static_cast<const float*>(packed_));
  }

 private:
  TensorDesc output_;
  const void* packed_ = nullptr;
};

template <int64_t kPackedBytes>
runtime::ModelPtr model_that_packs(int64_t memory_limit) {
  packings.clear();
  Fixture f;
  const Var x = opr::input(*f.graph, "x", DType::Float32, {Dim::symbol("rows"), Dim::symbol("columns")});
  const dnn::Algorithm algorithm{"Elemwise", "packs", dnn::create_if_supported<PacksPerShape<kPackedBytes>>};
  return open_model({f.finish({opr::mean(x - f.weight({1}), {0, 1})})},
                    {.name = "reference", .memory_limit = memory_limit, .algorithms = {algorithm}});
}

void check_run(runtime::Context& context, int64_t rows, int64_t columns = 1) {
  const Tensor x = Tensor::filled({DType::Float32, {rows, columns}}, 0);
  context.set_input(0, x);
  context.run();
  CHECK(context.share_output(0).to_vector<int64_t>()[0] == rows);
}

TEST_CASE("under a memory limit, the packed weights that were used least recently go first") {
  const runtime::ModelPtr model = model_that_packs<kMebibyte>(3 * kMebibyte + 1000);
  runtime::Context context(model);
  for (int64_t rows : {1, 2, 3, 1, 4, 1, 3, 2}) check_run(context, rows);
  CHECK(packings == std::map<int64_t, int>{{1, 1}, {2, 2}, {3, 1}, {4, 1}});
}

TEST_CASE("the plans of an idle context do not hold packed weights") {
  const runtime::ModelPtr model = model_that_packs<kMebibyte>(kMebibyte + 1000);
  runtime::Context first(model);
  runtime::Context second(model);
  for (int turn = 0; turn < 2; ++turn) {
    check_run(first, 1);
    check_run(second, 2);
  }
}

TEST_CASE("an arena displaces the packed weights of other shapes, and they an arena") {
  runtime::Context context(model_that_packs<kMebibyte>(2 * kMebibyte + 1000));
  check_run(context, 1);
  check_run(context, 2);
  check_run(context, 3, kMebibyte / 12);
  CHECK(packings[3] == 1);

  Fixture f;
  const Var tall = opr::input(*f.graph, "tall", DType::Float32, {Dim::symbol("n")});
  const Var wide = opr::input(*f.graph, "wide", DType::Float32, {Dim::symbol("m")});
  runtime::Context plain(
      open_model({f.finish({opr::sum(tall * 2, {0}), wide * 2})}, {.threads = 1, .memory_limit = kMebibyte}));
  const Tensors inputs{f.random({DType::Float32, {200'000}}), f.random({DType::Float32, {1}})};
  for (size_t large : {0, 1, 0}) {
    plain.set_input(large, inputs[0]);
    plain.set_input(1 - large, inputs[1]);
    CHECK_NOTHROW(plain.run());
  }
}

TEST_CASE("without a memory limit, packed weights stay within three times those of one shape") {
  const runtime::ModelPtr model = model_that_packs<8 * kMebibyte>(0);
  const int64_t room = model->device().budget().room();
  runtime::Context context(model);
  for (int64_t rows = 1; rows <= 20; ++rows) check_run(context, rows);
  CHECK(room - model->device().budget().room() < 25 * kMebibyte);
  for (int64_t rows : {18, 19, 20}) {
    check_run(context, rows);
    CHECK(packings[rows] == 1);
  }
}

TEST_CASE("packed weights outlast the context that packed them") {
  const runtime::ModelPtr model = model_that_packs<kMebibyte>(0);
  for (int turn = 0; turn < 2; ++turn) {
    runtime::Context context(model);
    check_run(context, 1);
  }
  CHECK(packings[1] == 1);
}

}  // namespace
}  // namespace graven::test
