#include "compiler/tune.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/values.h"

namespace graven::cli {
namespace {

// On standard error. A terminal sees one line that grows; a log sees a line per tenth.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total) : total_(total) {}

  void advance() {
    constexpr int64_t kWidth = 40;
    ++done_;
    if (!is_terminal_ && done_ * 10 / total_ == (done_ - 1) * 10 / total_) return;
    fmt::print(stderr, "tuning [{:<{}}] {}/{}{}", std::string(done_ * kWidth / total_, '#'), kWidth, done_,
               total_, is_terminal_ && done_ < total_ ? '\r' : '\n');
  }

 private:
  int64_t total_, done_ = 0;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace

void tune_command(const Arguments& arguments) {
  const compiler::Tuner tuner(serialization::load(arguments.model), device_options(arguments));
  const runtime::Model& model = tuner.model();
  ProgressBar bar(std::ranges::count_if(model.graph().live_nodes(),
                                        [](const Node* node) { return runtime::computes(*node); }));
  const Tensors inputs = sample_inputs(model, arguments);
  tuner.time(inputs, [&](const Node&) { bar.advance(); });
  serialization::save(tuner.result(inputs), arguments.output);
  print_line(fmt::format("{}: {} records for {}", arguments.output, model.algorithm_cache().entries().size(),
                         model.device().identity()));
}

}  // namespace graven::cli
