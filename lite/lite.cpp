#include "graven/lite.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <sstream>
#include <stdexcept>

#include "base/parts.h"
#include "loader/given_models.h"
#include "loader/open.h"
#include "opr/state.h"
#include "runtime/context.h"

using namespace graven;

static_assert(GRAVEN_UINT64 == static_cast<int>(DType::UInt64) && DType::MAX == DType::UInt64);

struct graven_model {
  graven_model(OpenFilePtr opened, size_t entry_point)
      : source(std::move(opened)), model(source->models[entry_point]) {
    for (Var input : model->graph().inputs()) inputs.push_back(describe(input.node->origin.names[0], input));
    for (const auto& [name, var] : model->graph().outputs()) outputs.push_back(describe(name, var));
  }

  OpenFilePtr source;
  runtime::ModelPtr model;
  std::vector<graven_port> inputs, outputs;
  std::deque<Shape> shapes;

  graven_port describe(const std::string& name, Var var) {
    Shape& shape = shapes.emplace_back();
    for (Dim dim : var.shape()) shape.push_back(dim.is_constant() ? dim.value() : -1);
    return {name.c_str(), static_cast<graven_dtype>(var.dtype()), shape.size(), shape.data()};
  }
};

struct graven_context : runtime::Context {
  graven_context(runtime::ModelPtr model, OpenFilePtr file)
      : Context(std::move(model)), source(std::move(file)) {}
  graven_context(const graven_model& owner, const graven_context& sibling)
      : Context(owner.model, sibling), source(owner.source) {}

  OpenFilePtr source;
  Tensor shown_state;
};

namespace {

thread_local std::string last_error;

class Misuse : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

template <class Action>
graven_status guarded(Action action) noexcept {
  const auto failure = [](graven_status status, const char* message) {
    last_error = message;
    return status;
  };
  try {
    action();
    return GRAVEN_OK;
  } catch (const Error& error) {
    return failure(GRAVEN_REFUSED, error.what());
  } catch (const Misuse& error) {
    return failure(GRAVEN_MISUSE, error.what());
  } catch (const std::bad_alloc&) {
    return failure(GRAVEN_FAILED, "out of memory");
  } catch (const std::exception& error) {
    return failure(GRAVEN_FAILED, error.what());
  }
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw Misuse(fmt::format("'{}' is a null pointer", name));
  return pointer;
}

// The caller's struct may be that of an earlier or a later version.
graven_options known_options(const graven_options* theirs) {
  constexpr size_t kLargest = 4096;
  graven_options options = GRAVEN_OPTIONS_INIT;
  if (theirs == nullptr) return options;
  if (theirs->size < offsetof(graven_options, tf32) || theirs->size > kLargest || theirs->size % 8 != 0)
    throw Misuse("the options were not set up with GRAVEN_OPTIONS_INIT");
  const std::string_view bytes(reinterpret_cast<const char*>(theirs), theirs->size);
  require(bytes.find_first_not_of('\0', sizeof(options)) == bytes.npos,
          "an option is set that Graven {} does not have", GRAVEN_VERSION);
  std::memcpy(&options, theirs, std::min(bytes.size(), sizeof(options)));
  return options;
}

std::vector<std::string> split_at_commas(const char* text) {
  std::vector<std::string> names;
  std::istringstream stream(text != nullptr ? text : "");
  for (std::string name; std::getline(stream >> std::ws, name, ',');) names.push_back(name);
  return names;
}

dnn::DeviceOptions device_options(const graven_options* given_options) {
  const graven_options options = known_options(given_options);
  return {.name = options.device != nullptr ? options.device : "cpu",
          .threads = static_cast<int>(std::clamp<int64_t>(options.threads, INT32_MIN, INT32_MAX)),
          .tf32 = options.tf32 != 0,
          .memory_limit = options.memory_limit,
          .disabled = split_at_commas(options.disabled_algorithms)};
}

template <class Load>
graven_status open_model(const graven_options* options, graven_model** result, Load load) {
  return guarded([&] {
    *given(result, "model") = nullptr;
    serialization::ModelFile file = load_if_given(load);
    *result = new graven_model(std::make_shared<const OpenFile>(std::move(file), device_options(options)), 0);
  });
}

graven_port port_at(const std::vector<graven_port>& ports, size_t index) {
  if (index >= ports.size())
    throw Misuse(fmt::format("index {} is not below the count, {}", index, ports.size()));
  return ports[index];
}

size_t output_index(const graven_context* context, const char* name) {
  return given(context, "context")->model().output_index(given(name, "name"));
}

std::span<const int64_t> shape_of(const graven_tensor* tensor) {
  if (given(tensor, "tensor")->rank > 0) given(tensor->shape, "tensor->shape");
  return {tensor->shape, tensor->rank};
}

DType dtype_of(const graven_tensor& tensor) {
  require(static_cast<unsigned>(tensor.dtype) <= GRAVEN_UINT64, "the tensor has an unknown dtype");
  return static_cast<DType>(tensor.dtype);
}

graven_tensor tensor_of(const TensorDesc& desc, const void* data) {
  return {static_cast<graven_dtype>(desc.dtype), desc.rank(), desc.shape.data(), data};
}

// The linker drops what follows a call that cannot return.
void require_support_for_state() {
  if (!kHasOperator<opr::State> && !kHasOperator<opr::CarriedState>)
    fail("this runtime was built for models without state");
}

}  // namespace

const char* graven_version(void) {
  return GRAVEN_VERSION;
}

const char* graven_last_error(void) {
  return last_error.c_str();
}

graven_status graven_model_load(const char* path, const graven_options* options, graven_model** model) {
  return open_model(options, model, [&] {
    const std::string file = given(path, "path");
    return known_options(options).map_file != 0 ? serialization::load_mapped(file)
                                                : serialization::load(file);
  });
}

graven_status graven_model_load_memory(const void* bytes, size_t size, const graven_options* options,
                                       graven_model** model) {
  return open_model(options, model, [&] {
    return serialization::load(Bytes(static_cast<const std::byte*>(given(bytes, "bytes")), size));
  });
}

void graven_model_free(graven_model* model) {
  delete model;
}

size_t graven_model_entry_point_count(const graven_model* model) {
  return model != nullptr ? model->source->entry_points.size() : 0;
}

const char* graven_model_entry_point_name(const graven_model* model, size_t index) {
  return index < graven_model_entry_point_count(model) ? model->source->entry_points[index].name.c_str()
                                                       : nullptr;
}

graven_status graven_model_open_entry_point(const graven_model* model, const char* name,
                                            graven_model** entry_point) {
  return guarded([&] {
    *given(entry_point, "entry_point") = nullptr;
    const OpenFilePtr& source = given(model, "model")->source;
    *entry_point = new graven_model(source, source->file.entry_point_index(given(name, "name")));
  });
}

const char* graven_model_metadata(const graven_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  for (const auto& [stored_key, value] : model->source->file.metadata) {
    if (stored_key == key) return value.c_str();
  }
  return nullptr;
}

size_t graven_model_input_count(const graven_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t graven_model_output_count(const graven_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

graven_status graven_model_input(const graven_model* model, size_t index, graven_port* port) {
  return guarded([&] { *given(port, "port") = port_at(given(model, "model")->inputs, index); });
}

graven_status graven_model_output(const graven_model* model, size_t index, graven_port* port) {
  return guarded([&] { *given(port, "port") = port_at(given(model, "model")->outputs, index); });
}

graven_status graven_context_create(const graven_model* model, graven_context** context) {
  return guarded([&] {
    *given(context, "context") = nullptr;
    *context = new graven_context(given(model, "model")->model, model->source);
  });
}

graven_status graven_context_create_beside(const graven_model* model, const graven_context* sibling,
                                           graven_context** context) {
  return guarded([&] {
    *given(context, "context") = nullptr;
    *context = new graven_context(*given(model, "model"), *given(sibling, "sibling"));
  });
}

void graven_context_free(graven_context* context) {
  delete context;
}

graven_status graven_context_set_input(graven_context* context, const char* name,
                                       const graven_tensor* tensor) {
  return guarded([&] {
    const size_t index = given(context, "context")->model().input_index(given(name, "name"));
    const std::span<const int64_t> shape = shape_of(tensor);
    context->set_input(index, dtype_of(*tensor), shape, tensor->data);
  });
}

graven_status graven_context_set_output_buffer(graven_context* context, const char* name, void* data,
                                               size_t capacity_bytes) {
  return guarded([&] {
    const size_t index = output_index(context, name);
    context->set_output_buffer(index, data,
                               static_cast<int64_t>(std::min<size_t>(capacity_bytes, INT64_MAX)));
  });
}

graven_status graven_context_set_stream(graven_context* context, void* stream) {
  return guarded([&] { given(context, "context")->stream().borrow(stream); });
}

graven_status graven_context_set_seed(graven_context* context, uint64_t seed) {
  return guarded([&] { given(context, "context")->stream().set_seed(seed); });
}

graven_status graven_context_run(graven_context* context) {
  return guarded([&] { given(context, "context")->run(); });
}

graven_status graven_context_cancel(graven_context* context) {
  return guarded([&] { given(context, "context")->cancel(); });
}

graven_status graven_context_get_output(const graven_context* context, const char* name,
                                        graven_tensor* tensor) {
  return guarded([&] {
    const size_t index = output_index(context, name);
    const auto& [desc, data] = context->output(index);
    *given(tensor, "tensor") = tensor_of(desc, data);
  });
}

graven_status graven_context_reset(graven_context* context) {
  return guarded([&] { given(context, "context")->states().reset(); });
}

int64_t graven_context_length(const graven_context* context) {
  return context != nullptr ? context->states().length() : 0;
}

graven_status graven_context_cut(graven_context* context, int64_t length) {
  return guarded([&] { given(context, "context")->states().cut(length); });
}

graven_status graven_context_clone(const graven_context* context, graven_context** clone) {
  return guarded([&] {
    *given(clone, "clone") = nullptr;
    auto copy = std::make_unique<graven_context>(given(context, "context")->shared_model(), context->source);
    copy->states().copy_from(context->states());
    *clone = copy.release();
  });
}

size_t graven_model_state_count(const graven_model* model) {
  return model != nullptr ? model->source->module().states().size() : 0;
}

const char* graven_model_state_name(const graven_model* model, size_t index) {
  return index < graven_model_state_count(model) ? model->source->module().states()[index].name.c_str()
                                                 : nullptr;
}

graven_status graven_context_get_state(graven_context* context, const char* name, graven_tensor* tensor) {
  return guarded([&] {
    require_support_for_state();
    const size_t state = given(context, "context")->source->module().state_index(given(name, "name"));
    require(context->states().has_value(state), "no run has given the state '{}' a value yet", name);
    context->shown_state = context->states().value(state);
    *given(tensor, "tensor") = tensor_of(context->shown_state.desc(), context->shown_state.data());
  });
}

graven_status graven_context_set_state(graven_context* context, const char* name,
                                       const graven_tensor* tensor) {
  return guarded([&] {
    require_support_for_state();
    const std::span<const int64_t> shape = shape_of(tensor);
    const TensorDesc desc{dtype_of(*tensor), {shape.begin(), shape.end()}};
    if (element_count(shape) > 0) given(tensor->data, "tensor->data");
    const Tensor value = Tensor::copy_of(
        desc, {static_cast<const std::byte*>(tensor->data), static_cast<size_t>(desc.bytes())});
    given(context, "context")->states().set_values({{given(name, "name"), value}});
  });
}

graven_status graven_context_save(const graven_context* context, const char* path) {
  return guarded([&] {
    given(context, "context");
    require_support_for_state();
    serialization::save(with_states_of(*context, context->source->file), given(path, "path"));
  });
}
