#pragma once

#include "cli/commands.h"
#include "runtime/context.h"

namespace graven::cli {

// Feeds a stateful decoder a prompt and then a token at a time, again and again.
class Decoding {
 public:
  static bool suits(const runtime::Model& model);

  Decoding(runtime::Context& context, const Arguments& arguments);

  // Empties the cache, and sets the inputs for the prompt.
  void start();
  // Sets those of the next token. False once all have run.
  bool advance();

 private:
  void feed(int64_t tokens);

  runtime::Context& context_;
  int64_t prompt_, end_;
  Tensors inputs_;
};

}  // namespace graven::cli
