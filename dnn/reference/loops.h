#pragma once

#include "dnn/algorithm.h"
#include "dnn/geometry.h"
#include "dnn/reference/algorithms.h"

// Reference kernels compute in double, or in int64 for integers, whatever the stored type. One loop then
// serves every dtype, and is more exact than the kernels that it checks.
namespace graven::dnn::reference {

template <class T>
struct Reader {
  const void* data;
  DType dtype;

  T operator[](int64_t index) const { return load_element<T>(data, dtype, index); }
};

template <class T>
struct Writer : Reader<T> {
  void set(int64_t index, T value) const {
    store_element(const_cast<void*>(this->data), this->dtype, index, value);
  }
};

// The tensors of one run.
struct Io {
  const Problem& problem;
  const Call& call;

  size_t input_count() const { return problem.inputs.size(); }
  template <class T = double>
  Reader<T> in(size_t index) const {
    return {call.inputs[index], problem.inputs[index].dtype};
  }
  template <class T = double>
  Writer<T> out(size_t index = 0) const {
    return {{call.outputs[index], problem.outputs[index].dtype}};
  }
};

// A kernel from a callable that takes the Io.
template <class Run>
KernelPtr loops(const Problem& problem, const Run& run, int64_t workspace_bytes = 0) {
  return make_kernel([problem, run](const Call& call) { run(Io{problem, call}); }, workspace_bytes);
}

// Likewise for one that takes (T{}, Io), T being double, int64_t or uint64_t: the one that holds input 0.
template <class Run>
KernelPtr numeric_loops(const Problem& problem, Run run, int64_t workspace_bytes = 0) {
  const auto typed = [run](const Io& io) {
    const DType dtype = io.problem.inputs[0].dtype;
    is_float(dtype) ? run(double{}, io) : dtype == DType::UInt64 ? run(uint64_t{}, io) : run(int64_t{}, io);
  };
  return loops(problem, typed, workspace_bytes);
}

// Integers wrap instead of overflowing.
template <class T>
T multiply_add(T a, T b, T c) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b) + static_cast<Wrapping>(c));
}

inline Algorithm row(std::string_view op, KernelPtr (*create)(const Problem&)) {
  return {.op = op, .name = "reference", .create = create, .naive = true};
}

}  // namespace graven::dnn::reference
