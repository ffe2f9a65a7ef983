#include "cli/decoding.h"

#include "cli/input_meaning.h"
#include "cli/sample_inputs.h"
#include "compiler/stand_ins.h"
#include "runtime/planning/timing.h"

namespace graven::cli {
namespace {

Tensor counting_from(int64_t first, const TensorDesc& desc) {
  return Tensor::build(desc, [&](void* data) {
    for (int64_t at = 0; at < desc.count(); ++at)
      store_element(data, desc.dtype, at, first + at % desc.shape.back());
  });
}

}  // namespace

bool Decoding::suits(const runtime::Model& model) {
  const auto is_cache = [](const runtime::Module::State& state) {
    return state.form.kind == schema::StateKind::Cache;
  };
  return std::ranges::any_of(model.module().states(), is_cache) &&
         std::ranges::count(model.graph().inputs(), Meaning::Tokens, meaning_of) > 0;
}

Decoding::Decoding(runtime::Context& context, const Arguments& arguments)
    : context_(context),
      prompt_(arguments.prompt),
      end_(arguments.prompt + arguments.tokens),
      inputs_(SampleInputs(context.model(), arguments).values()) {}

void Decoding::start() {
  context_.states().reset();
  compiler::stand_in_for_kept_states(context_);
  feed(prompt_);
}

bool Decoding::advance() {
  if (context_.states().length() >= end_) return false;
  feed(1);
  return true;
}

void Decoding::feed(int64_t tokens) {
  const int64_t past = context_.states().length();
  for (size_t index = 0; Tensor & input : inputs_) {
    TensorDesc desc = input.desc();
    switch (meaning_of(context_.model().graph().inputs()[index])) {
      case Meaning::Tokens:
        desc.shape[1] = tokens;
        input = runtime::sample_tensor(desc);
        break;
      case Meaning::Positions:
        desc.shape.back() = tokens;
        input = counting_from(past, desc);
        break;
      case Meaning::Mask: desc.shape.back() = past + tokens; [[fallthrough]];
      case Meaning::OtherMask: input = Tensor::filled(desc, 1); break;
      case Meaning::HasPast: input = Tensor::filled(desc, past > 0 ? 1 : 0); break;
      case Meaning::Other: break;
    }
    context_.set_input(index++, input);
  }
}

}  // namespace graven::cli
