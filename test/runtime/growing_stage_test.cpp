#include "dnn/revisable_recording.h"
#include "loader/open.h"
#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "passes/arrange_decoder.h"
#include "passes/pipeline.h"
#include "passes/ports.h"
#include "test/support/block_quantized.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

using enum DType;

const dnn::Device& reference() {
  static const dnn::DevicePtr device = dnn::open_device({"reference"});
  return *device;
}

struct Counts {
  int replays = 0, recordings = 0, revisions = 0;
};

// It runs the reference kernels at once, or notes them with their addresses as a GPU's graph does.
class RecordingStream final : public dnn::Stream {
 public:
  using Piece = std::function<void()>;

  explicit RecordingStream(Counts& counts) : counts_(counts) {}

  void copy(void* to, const void* from, int64_t bytes) override { host->copy(to, from, bytes); }
  void synchronize() override {}
  double time(FunctionRef<void()> enqueue) override { return host->time(enqueue); }
  dnn::RecordingPtr record(FunctionRef<void()> enqueue, dnn::RecordingPtr /*outdated*/) override {
    ++counts_.recordings;
    enqueue();
    return std::make_unique<Pieces>(*this, std::exchange(pieces_, {}));
  }
  void record_piece(std::span<const size_t> /*after*/, FunctionRef<void()> enqueue) override {
    pieces_.push_back(noted(enqueue));
  }

  void launch(const Piece& work) { noting_ != nullptr ? void(*noting_ = work) : work(); }

  const std::unique_ptr<dnn::Stream> host = reference().make_stream();

 private:
  struct Pieces final : dnn::RevisableRecording {
    Pieces(RecordingStream& its_stream, std::vector<Piece> pieces)
        : stream(its_stream), all(std::move(pieces)) {}

    void replay() override {
      ++stream.counts_.replays;
      for (const Piece& piece : all) piece();
    }
    bool revise(std::span<const size_t> pieces, FunctionRef<void(size_t)> enqueue) override {
      ++stream.counts_.revisions;
      for (const size_t piece : pieces) all[piece] = stream.noted([&] { enqueue(piece); });
      return true;
    }

    RecordingStream& stream;
    std::vector<Piece> all;
  };

  Piece noted(FunctionRef<void()> enqueue) {
    Piece piece = [] {};
    noting_ = &piece;
    enqueue();
    noting_ = nullptr;
    return piece;
  }

  Counts& counts_;
  std::vector<Piece> pieces_;
  Piece* noting_ = nullptr;
};

dnn::KernelPtr create_recordable(const dnn::Problem& given) {
  dnn::Problem problem = given;
  problem.device = &reference();
  const std::shared_ptr<dnn::Kernel> kernel =
      std::ranges::find(reference().algorithms(), problem.op, &dnn::Algorithm::op)->create(problem);
  const auto launch = [kernel, problem](const dnn::Call& call) {
    auto& stream = static_cast<RecordingStream&>(call.stream);
    stream.launch([&stream, kernel, workspace = call.workspace,
                   inputs = std::vector(call.inputs, call.inputs + problem.inputs.size()),
                   outputs = std::vector(call.outputs, call.outputs + problem.outputs.size())] {
      kernel->run({inputs.data(), outputs.data(), workspace, *stream.host});
    });
  };
  return dnn::make_kernel(launch, kernel->workspace_bytes());
}

class RecordingDevice final : public dnn::Device {
 public:
  explicit RecordingDevice(Counts& counts) : Device(table()), counts_(counts) {}

  std::string identity() const override { return "recording"; }
  bool is_host() const override { return false; }
  bool reaches(const void* /*data*/) const override { return false; }
  Buffer allocate(int64_t bytes) const override { return reference().allocate(bytes); }
  std::unique_ptr<dnn::Stream> make_stream() const override {
    return std::make_unique<RecordingStream>(counts_);
  }

 private:
  static dnn::KernelTable table() {
    dnn::Algorithms rows = reference().algorithms();
    for (dnn::Algorithm& row : rows) row = {row.op, "recordable", create_recordable};
    return {rows};
  }

  Counts& counts_;
};

// Three layers with a mask. It takes x, the mask, and the index of a result, which lets a run fail late.
GraphPtr small_decoder(Fixture& f) {
  const Dim tokens = Dim::symbol("tokens"), past = Dim::symbol("past");
  Var x = opr::input(*f.graph, "x", Float32, {1, tokens, 32});
  const Var bias = opr::input(*f.graph, "mask", Float32, {past + tokens}) * 2.0;
  const Var index = opr::input(*f.graph, "index", Int64, {1});
  for (int layer = 0; layer < 3; ++layer) {
    const Var normalized = opr::layer_norm({x}, {.rms = true})[0];
    const auto project = [&](Var rows) {
      return opr::block_quantized_matmul(rows, block_quantized(f, {32, 32}));
    };
    const auto heads = [&] {
      return opr::transpose(opr::reshape(project(normalized), {1, tokens, 2, 16}), {0, 2, 1, 3});
    };
    Vars operands{heads()};
    for (const std::string kind : {"key", "value"}) {
      const std::string name = fmt::format("_{}_{}", kind, layer);
      const Var cache = opr::input(*f.graph, "past" + name, Float32, {1, 2, past, 16});
      f.graph->add_output("present" + name, operands.emplace_back(opr::concat({cache, heads()}, 2)));
    }
    operands.push_back(bias);
    const Var mixed =
        opr::attention(operands, {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.25});
    x = x + project(opr::reshape(opr::transpose(mixed, {0, 2, 1, 3}), {1, tokens, 32}));
  }
  const GraphPtr graph = f.finish({x, opr::gather(x, index, 2)});
  const GraphPtr stateful = passes::make_stateful({graph}, {.finds_caches = true})[0];
  return passes::arrange_decoder(*passes::optimize(stateful));
}

void check_decoding(const dnn::DevicePtr& device, std::initializer_list<int64_t> prompts) {
  Fixture f;
  const GraphPtr graph = small_decoder(f);
  runtime::Context context(std::make_shared<runtime::Model>(graph, device)),
      expected(open_model({graph}, {"reference"}));
  const auto step = [&](int64_t count, int64_t index = 0) {
    const Tensors inputs{f.random({Float32, {1, count, 32}}),
                         f.random({Float32, {context.states().length() + count}}),
                         Tensor::of<int64_t>({1}, {index})};
    for (runtime::Context* each : {&context, &expected}) {
      for (size_t input = 0; input < inputs.size(); ++input) each->set_input(input, inputs[input]);
      each->run();
    }
    CAPTURE(context.states().length());
    REQUIRE(relative_error(context.share_output(0), expected.share_output(0)) < 1e-5);
  };
  for (const int64_t prompt : prompts) {
    step(prompt - context.states().length());
    for (int token = 0; token < 100; ++token) step(1);
    CHECK_REFUSED(step(1, 32), "out of range");
    for (int token = 0; token < 5; ++token) step(1);
    for (runtime::Context* each : {&context, &expected}) each->states().cut(prompt);
    for (int token = 0; token < 5; ++token) step(1);
  }
}

TEST_CASE("one recording is revised as a cache grows, is cut, and fails") {
  Counts counts;
  check_decoding(std::make_shared<RecordingDevice>(counts), {60});
  CHECK(counts.replays >= 95);
  CHECK(counts.revisions >= 95);
  CHECK(counts.recordings < 10);  // One for each layout of the arena.
}

TEST_CASE("the GPU revises its graph as a cache grows, is cut, and fails", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_decoding(gpu(), {9, 760});
}

}  // namespace
}  // namespace graven::test
