#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/param.h"
#include "base/tensor.h"
#include "dnn/math/row_strides.h"

namespace graven::dnn {

class Device;
class Stream;

// One operator on concrete shapes that its shape rule has accepted. At least one output has elements.
struct Problem {
  std::string_view op;
  Param param;
  Shape dims;
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
  Tensors constants;  // Per input: its value if that never changes, else an empty Tensor.
  const Device* device = nullptr;
  bool has_rectified_input = false;  // A hint that many elements of input 0 will be zero, as after a ReLU.

  bool is_constant(size_t input) const { return static_cast<bool>(constants[input]); }
  // Whether its operator is one of these: keys from dnn/operators.h, or the structs of opr.
  template <class... Ops>
  bool is() const {
    return ((op == Ops::name) || ...);
  }
  // The param if its operator is Op, else null.
  template <class Op>
  const typename Op::Param* as() const {
    return is<Op>() ? &param.as<typename Op::Param>() : nullptr;
  }
  bool has_rare_dtype() const;
  // Equal for problems on which every algorithm behaves alike.
  std::string key() const;
};

// The addresses for one run, in the device's memory.
struct Call {
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  Stream& stream;
  RowStrides row_strides = {};

  template <class T>
  const T* in(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* out(size_t index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
  // As a later part of a fused step sees it.
  Call from_input(size_t first) const { return {inputs + first, outputs, workspace, stream}; }
};

// How a kernel gets a constant input in a layout of its own.
class Weights {
 public:
  using Packer = FunctionRef<void(const void* source, void* packed)>;

  virtual ~Weights() = default;
  // `packer` runs on the host, once per weight and `layout`; the result is in the device's memory. In
  // exchange, Call::inputs has no address for that input.
  virtual const void* pack(size_t input, std::string_view layout, int64_t bytes, Packer packer) = 0;
};

// An algorithm bound to a problem. Creating one is cheap; `prepare` does the costly work once, and `run`
// allocates nothing. One thread uses it at a time.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual int64_t workspace_bytes() const { return 0; }
  // What it holds itself, where that grows with its tensors.
  virtual int64_t table_bytes() const { return 0; }
  // Whether output 0 may share memory with this input, when the two have the same size.
  virtual bool may_overwrite(size_t /*input*/) const { return false; }
  // Whether it heeds Call::row_strides. It then writes into a Concat, and reads a Slice, in place.
  virtual bool takes_row_strides() const { return false; }
  virtual void prepare(Weights& /*weights*/, Stream& /*stream*/) {}
  virtual void run(const Call& call) = 0;
};

using KernelPtr = std::unique_ptr<Kernel>;

struct Algorithm {
  std::string_view op;
  std::string_view name;
  // Null if the problem is not supported.
  KernelPtr (*create)(const Problem& problem);
  bool reproducible = true;
  bool naive = false;
  bool is_callers = false;  // From DeviceOptions::algorithms, and so preferred to any other.
  bool takes_rare_dtypes = false;

  // Whether `create` may be asked about the problem.
  bool applies_to(const Problem& problem) const {
    return op == problem.op && (takes_rare_dtypes || is_callers || !problem.has_rare_dtype());
  }
};

using Algorithms = std::vector<Algorithm>;

Algorithms concatenate(std::initializer_list<Algorithms> families);
// The rows once for each operator.
Algorithms for_operators(std::initializer_list<std::string_view> operators, const Algorithms& rows);
// For rows that move elements by their size, or whose `create` knows every dtype.
Algorithms taking_rare_dtypes(Algorithms rows);

// A kernel with nothing to prepare, from a callable that takes the Call.
template <class Run>
KernelPtr make_kernel(Run run, int64_t workspace_bytes = 0) {
  struct Simple final : Kernel {
    Simple(Run run, int64_t bytes) : function(std::move(run)), workspace(bytes) {}
    int64_t workspace_bytes() const override { return workspace; }
    void run(const Call& call) override { function(call); }

    Run function;
    int64_t workspace;
  };
  return std::make_unique<Simple>(std::move(run), workspace_bytes);
}

// Algorithm::create for a class with a static `supports` and a constructor that take the problem.
template <class K>
KernelPtr create_if_supported(const Problem& problem) {
  return K::supports(problem) ? std::make_unique<K>(problem) : nullptr;
}

}  // namespace graven::dnn
