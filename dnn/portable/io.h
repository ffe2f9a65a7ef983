#pragma once

#include <cstdint>
#include <type_traits>

#include "dnn/math/host_device.h"
#include "schema/dtype.h"

// A portable kernel is written once for every back end, as a trivially copyable functor with
//
//   template <class Io> GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const;
//
// Its items are independent: they run in any order, or all at once. nvcc compiles the functors, so their
// headers include nothing that needs fmt.
namespace graven::dnn::portable {

struct Operand {
  void* data = nullptr;
  schema::DType dtype = {};
  int element_bytes = 0;
  bool is_float = false;
};

// The memory of one run.
struct Operands {
  static constexpr int kMaxInputs = 9;
  static constexpr int kMaxOutputs = 4;

  Operand inputs[kMaxInputs];
  Operand outputs[kMaxOutputs];
  void* workspace = nullptr;
};

// What a functor sees. Arithmetic on floats happens in Real. A Backend has
//
//   template <class T> T load(const Operand&, int64_t at) const;            T is Real or an integer
//   template <class T> void store(const Operand&, int64_t at, T value) const;
//   void refuse_index(int64_t index, int64_t extent) const;                 Fails the run, now or later.
template <class RealType, class Backend>
struct Io : Operands {
  using Real = RealType;

  Backend backend;

  template <class T = Real>
  GRAVEN_HOST_DEVICE T load(int input, int64_t at) const {
    return backend.template load<T>(inputs[input], at);
  }
  GRAVEN_HOST_DEVICE int64_t integer(int input, int64_t at) const { return load<int64_t>(input, at); }

  template <class T>
  GRAVEN_HOST_DEVICE void store(int output, int64_t at, T value) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, Real>;
    backend.store(outputs[output], at, static_cast<Wide>(value));
  }
  // What this item, or an earlier launch, stored.
  template <class T = Real>
  GRAVEN_HOST_DEVICE T stored(int output, int64_t at) const {
    return backend.template load<T>(outputs[output], at);
  }

  GRAVEN_HOST_DEVICE void add(int output, int64_t at, Real value) const {
    store(output, at, stored(output, at) + value);
  }

  // One element, bit for bit.
  GRAVEN_HOST_DEVICE void copy(int output, int64_t to, int input, int64_t from) const {
    const auto move = [&](auto bits) {
      using Bits = decltype(bits);
      static_cast<Bits*>(outputs[output].data)[to] = static_cast<const Bits*>(inputs[input].data)[from];
    };
    switch (outputs[output].element_bytes) {
      case 4: return move(uint32_t{});
      case 8: return move(uint64_t{});
      case 2: return move(uint16_t{});
      default: return move(uint8_t{});
    }
  }

  template <class T>
  GRAVEN_HOST_DEVICE T* scratch() const {
    return static_cast<T*>(workspace);
  }

  // If the index is out of range the run fails, and the item must return without using it.
  GRAVEN_HOST_DEVICE bool check(int64_t index, int64_t extent) const {
    if (index >= 0 && index < extent) return true;
    backend.refuse_index(index, extent);
    return false;
  }
  // Likewise for one that may count from the end; it is made to count from the front.
  GRAVEN_HOST_DEVICE bool resolve(int64_t& index, int64_t extent) const {
    if (index < 0 && index >= -extent) index += extent;
    return check(index, extent);
  }

  // Calls action(T{}) with Real, int64_t or uint64_t: the one that holds the input.
  template <class Action>
  GRAVEN_HOST_DEVICE void with_number_type(int input, Action action) const {
    if (inputs[input].is_float) return action(Real{});
    inputs[input].dtype == schema::DType::UInt64 ? action(uint64_t{}) : action(int64_t{});
  }
};

}  // namespace graven::dnn::portable
