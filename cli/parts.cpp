#include "compiler/parts.h"

#include <filesystem>

#include "base/log.h"
#include "cli/decoding.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"
#include "loader/open.h"

namespace graven::cli {
namespace {

// A variable extent that no flag gives is also tried at this size, which takes other kernels than 1 does.
constexpr int64_t kTypicalExtent = 128;

void add_choices_for(const Tensors& inputs, compiler::PartList& parts) {
  parts.add_choices([&](runtime::Context& context, FunctionRef<void()> run) {
    for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
    run();
  });
}

void add_choices_for_samples(const runtime::Model& model, const Arguments& arguments,
                             compiler::PartList& parts) {
  const Tensors least = SampleInputs::that_suit(
      model, arguments, [&](const Tensors& inputs) { add_choices_for(inputs, parts); });
  try {
    const SampleInputs typical(model, arguments, kTypicalExtent);
    if (!std::ranges::equal(typical.descs(), least, {}, {}, &Tensor::desc))
      add_choices_for(typical.values(), parts);
  } catch (const Error& error) {
    log::info(fmt::format("the model refuses extents of {}: {}", kTypicalExtent, error.what()));
  }
}

}  // namespace

void parts_command(const Arguments& arguments) {
  const serialization::ModelFile file = load_model(arguments);
  compiler::PartList parts(file, std::filesystem::path(arguments.model).filename());
  const runtime::ModelPtr model = graven::open_model(file, {.threads = 1});
  if (Decoding::suits(*model)) {
    parts.add_choices([&](runtime::Context& context, FunctionRef<void()> run) {
      Decoding decoding(context, arguments);
      decoding.start();
      run();
      decoding.advance();
      run();
    });
  } else {
    add_choices_for_samples(*model, arguments, parts);
  }
  fmt::print("{}", parts.source());
}

}  // namespace graven::cli
