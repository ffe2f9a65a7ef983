#pragma once

#include "base/fork_guard.h"
#include "loader/open.h"
#include "python/bindings.h"

namespace graven::python {

// One copy of a file's state, and a runtime context for each entry point that has run on it. Entry points go
// by their places in OpenFile::entry_points. The GIL guards it against a second thread.
class Context {
 public:
  explicit Context(OpenFilePtr source);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // The arrays are in the order of the inputs. `stream` is None, or a cudaStream_t as a number. `allocate` is
  // None, or gives the array for an output from its index and shape; the result is then empty, and a GPU
  // may still be writing unless it `waits`.
  nb::list run(size_t entry, const std::vector<Array>& arrays, nb::handle stream, nb::handle allocate,
               bool waits);
  void cancel();
  void set_seed(uint64_t seed) { idle().stream().set_seed(seed); }

  void reset() { idle().states().reset(); }
  int64_t length() { return idle().states().length(); }
  void cut(int64_t length) { idle().states().cut(length); }
  std::shared_ptr<Context> clone();
  nb::dict state();
  void set_state(const std::map<std::string, std::optional<Array>>& arrays);
  // With the state that it has reached.
  serialization::ModelFile file() {
    return source_->module().states().empty() ? source_->file : with_states_of(idle(), source_->file);
  }

  bool is_running() const { return is_running_; }
  // A forked child can neither use nor free what its parent made on a GPU.
  bool is_of_parent() const { return fork_depth_ != fork_depth() && !source_->module().device().is_host(); }

 private:
  runtime::Context& idle(size_t entry = 0);

  OpenFilePtr source_;
  std::vector<std::unique_ptr<runtime::Context>> contexts_;  // Always one for the first entry point.
  bool is_running_ = false;
  int fork_depth_ = fork_depth();
};

}  // namespace graven::python
