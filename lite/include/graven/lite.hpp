// The C API of lite.h with owners and exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "lite.h"

namespace graven::lite {

class Error : public std::runtime_error {
 public:
  explicit Error(graven_status code) : std::runtime_error(graven_last_error()), status(code) {}

  graven_status status;
};

namespace detail {

inline void check(graven_status status) {
  if (status != GRAVEN_OK) throw Error(status);
}

template <class T>
constexpr graven_dtype dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return GRAVEN_FLOAT32;
  else if constexpr (std::is_same_v<T, double>)
    return GRAVEN_FLOAT64;
  else if constexpr (std::is_same_v<T, int8_t>)
    return GRAVEN_INT8;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return GRAVEN_UINT8;
  else if constexpr (std::is_same_v<T, int32_t>)
    return GRAVEN_INT32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return GRAVEN_INT64;
  else if constexpr (std::is_same_v<T, int16_t>)
    return GRAVEN_INT16;
  else if constexpr (std::is_same_v<T, uint16_t>)
    return GRAVEN_UINT16;
  else if constexpr (std::is_same_v<T, uint32_t>)
    return GRAVEN_UINT32;
  else if constexpr (std::is_same_v<T, uint64_t>)
    return GRAVEN_UINT64;
  else {
    static_assert(std::is_same_v<T, bool>, "no tensor has this element type");
    return GRAVEN_BOOL;
  }
}

}  // namespace detail

struct Options {
  std::string device = "cpu";
  int threads = 0;  // Per context. 0 means one per core.
  bool tf32 = false;
  int64_t memory_limit = 0;  // In bytes, for the model and all its contexts. 0 means what the machine has.
  bool map_file = false;     // Shares the file's pages, so nothing may write into it while the model lives.
  std::string disabled_algorithms = {};  // Names, with commas between them.
};

using Port = graven_port;

// An output. Valid until the context runs again.
class TensorView {
 public:
  explicit TensorView(const graven_tensor& tensor) : tensor_(tensor) {}

  graven_dtype dtype() const { return tensor_.dtype; }
  std::span<const int64_t> shape() const { return {tensor_.shape, tensor_.rank}; }
  const graven_tensor& tensor() const { return tensor_; }

  template <class T>
  std::span<const T> values() const {
    if (dtype() != detail::dtype_of<T>()) throw std::invalid_argument("the tensor has another element type");
    size_t count = 1;
    for (int64_t extent : shape()) count *= static_cast<size_t>(extent);
    return {static_cast<const T*>(tensor_.data), count};
  }

 private:
  graven_tensor tensor_;
};

// Copies share the model, and so may threads.
class Model {
 public:
  static Model load(const std::string& path, const Options& options = {}) {
    return open(options, [&](auto... rest) { return graven_model_load(path.c_str(), rest...); });
  }
  static Model load(std::span<const std::byte> bytes, const Options& options = {}) {
    return open(options,
                [&](auto... rest) { return graven_model_load_memory(bytes.data(), bytes.size(), rest...); });
  }

  std::vector<Port> inputs() const { return ports(graven_model_input_count(get()), graven_model_input); }
  std::vector<Port> outputs() const { return ports(graven_model_output_count(get()), graven_model_output); }

  // The default one first.
  std::vector<std::string> entry_points() const {
    std::vector<std::string> names(graven_model_entry_point_count(get()));
    for (size_t index = 0; index < names.size(); ++index)
      names[index] = graven_model_entry_point_name(get(), index);
    return names;
  }
  // Another model, over the same weights.
  Model entry_point(const std::string& name) const {
    graven_model* model = nullptr;
    detail::check(graven_model_open_entry_point(get(), name.c_str(), &model));
    return Model(model);
  }
  std::vector<std::string> states() const {
    std::vector<std::string> names(graven_model_state_count(get()));
    for (size_t index = 0; index < names.size(); ++index)
      names[index] = graven_model_state_name(get(), index);
    return names;
  }
  std::optional<std::string> metadata(const std::string& key) const {
    const char* value = graven_model_metadata(get(), key.c_str());
    return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
  }

  const graven_model* get() const { return model_.get(); }

 private:
  explicit Model(graven_model* model) : model_(model, graven_model_free) {}

  template <class Load>
  static Model open(const Options& options, Load load) {
    const graven_options plain{sizeof(graven_options),
                               options.device.c_str(),
                               options.threads,
                               options.tf32,
                               options.memory_limit,
                               options.map_file,
                               options.disabled_algorithms.c_str()};
    graven_model* model = nullptr;
    detail::check(load(&plain, &model));
    return Model(model);
  }

  std::vector<Port> ports(size_t count, decltype(graven_model_input) describe) const {
    std::vector<Port> result(count);
    for (size_t index = 0; index < count; ++index) detail::check(describe(get(), index, &result[index]));
    return result;
  }

  std::shared_ptr<graven_model> model_;
};

// For one thread at a time.
class Context {
 public:
  explicit Context(const Model& model) {
    graven_context* context = nullptr;
    detail::check(graven_context_create(model.get(), &context));
    context_.reset(context);
  }
  // For another entry point of the same file. The two share their state, so only one may run at a time.
  Context(const Model& model, const Context& sibling) {
    graven_context* context = nullptr;
    detail::check(graven_context_create_beside(model.get(), sibling.get(), &context));
    context_.reset(context);
  }

  // The data is not copied: each run reads it from where it is.
  void set_input(const std::string& name, const graven_tensor& tensor) {
    detail::check(graven_context_set_input(get(), name.c_str(), &tensor));
  }
  template <class T>
  void set_input(const std::string& name, const T* data, const std::vector<int64_t>& shape) {
    set_input(name, {detail::dtype_of<T>(), shape.size(), shape.data(), data});
  }

  void set_output_buffer(const std::string& name, void* data, size_t capacity_bytes) {
    detail::check(graven_context_set_output_buffer(get(), name.c_str(), data, capacity_bytes));
  }

  void set_stream(void* cuda_stream) { detail::check(graven_context_set_stream(get(), cuda_stream)); }
  void set_seed(uint64_t seed) { detail::check(graven_context_set_seed(get(), seed)); }
  void run() { detail::check(graven_context_run(get())); }
  // From any thread.
  void cancel() { detail::check(graven_context_cancel(get())); }

  TensorView output(const std::string& name) const {
    graven_tensor tensor{};
    detail::check(graven_context_get_output(get(), name.c_str(), &tensor));
    return TensorView(tensor);
  }

  // For a model with state.
  void reset() { detail::check(graven_context_reset(get())); }
  int64_t length() const { return graven_context_length(get()); }
  void cut(int64_t length) { detail::check(graven_context_cut(get(), length)); }
  // It has a copy of the state, and nothing else.
  Context clone() const {
    graven_context* context = nullptr;
    detail::check(graven_context_clone(get(), &context));
    return Context(context);
  }
  // Valid until the next call of it.
  TensorView state(const std::string& name) {
    graven_tensor tensor{};
    detail::check(graven_context_get_state(get(), name.c_str(), &tensor));
    return TensorView(tensor);
  }
  void set_state(const std::string& name, const graven_tensor& tensor) {
    detail::check(graven_context_set_state(get(), name.c_str(), &tensor));
  }

  // The model, with the state that this context's runs have reached.
  void save(const std::string& path) const { detail::check(graven_context_save(get(), path.c_str())); }

  graven_context* get() const { return context_.get(); }

 private:
  explicit Context(graven_context* context) { context_.reset(context); }

  std::unique_ptr<graven_context, void (*)(graven_context*)> context_{nullptr, graven_context_free};
};

}  // namespace graven::lite
