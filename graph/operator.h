#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/param.h"
#include "base/shared_list.h"
#include "base/tensor.h"
#include "base/type_list.h"
#include "graph/dim.h"
#include "graph/traits.h"

namespace graven {

class Graph;
using GraphPtr = std::shared_ptr<const Graph>;
// The graphs that a node of control flow runs.
using Bodies = SharedList<GraphPtr>;

struct TensorType {
  DType dtype = DType::Float32;
  Dims shape;

  size_t rank() const { return shape.size(); }
  bool operator==(const TensorType&) const = default;
};

using TensorTypes = std::vector<TensorType>;

inline TensorType to_type(const TensorDesc& desc) {
  return {desc.dtype, to_dims(desc.shape)};
}

inline std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, type.shape);
}

// Refuses too many axes or elements, and extents that are provably negative.
void require_valid(const TensorType& type);

// What a shape rule sees. It runs when a node is built, and again on the concrete shapes of each plan, so a
// rule refuses only what is provably wrong and leaves the rest to that second run.
struct Operands {
  TensorTypes types;
  Tensors constants;  // Per input: its value if it is a constant, else an empty Tensor.
  Dims dims;          // The node's symbolic arguments.
  Tensor value;       // The node's own tensor.
  Bodies bodies;

  size_t size() const { return types.size(); }
  const TensorType& operator[](size_t index) const { return types[index]; }
};

enum class Role : uint8_t {
  Pure,         // The outputs depend on the inputs alone.
  Input,        // The caller provides the value.
  Constant,     // The node holds the value.
  View,         // The first bytes of input 0, under another shape; no kernel runs.
  BindsSymbol,  // A view whose dims are new symbols, and whose last input holds their values.
  Control,      // It runs its bodies, and may bind new symbols to the extents of their results.
  State,        // Each context holds the value, starting from the node's.
  Update,       // A view, whose value the State at input 1 takes after the run.
  Impure,       // Never merged or folded.
  Check,        // Only its shape rule runs, whether or not an output depends on it.
};

class InputCounts {
 public:
  constexpr InputCounts(std::initializer_list<int> counts) {
    for (int count : counts) listed_ |= 1U << count;
  }
  static constexpr InputCounts at_least(int count) {
    InputCounts counts{count};
    counts.open_ended_ = true;
    return counts;
  }

  constexpr bool contains(size_t count) const {
    return count < 32 ? (listed_ >> count & 1) != 0 || (open_ended_ && listed_ >> count == 0) : open_ended_;
  }
  std::vector<int> listed() const;
  // Whether every count above the listed ones is allowed too.
  constexpr bool open_ended() const { return open_ended_; }

 private:
  uint32_t listed_ = 0;
  bool open_ended_ = false;
};

// As in "2, 3 or 4".
std::string to_string(InputCounts counts);

using TensorDescs = std::vector<TensorDesc>;

struct OperatorType {
  std::string_view name;
  InputCounts input_counts;
  Role role;
  Traits traits;
  TensorTypes (*infer)(const Param&, const Operands&);
  Param (*load_param)(std::string_view bytes);
  // As a file holds it: without the fields that have their defaults, which an older reader may not know.
  std::string (*dump_param)(const Param&);
  const flatbuffers::TypeTable* (*param_fields)();
  // Restates a node for images whose axes are now in this order, which is NHWC. False if it is in NHWC
  // already.
  bool (*to_channels_last)(Param& param, Dims& dims, const Axes& order);
  // That its definition asks for, if it is a kind of GEMM.
  double (*multiply_adds)(const Param&, const TensorDescs& inputs, const TensorDesc& output);
  // Whether the last thing that it does is to turn negative results into zeros.
  bool (*rectifies)(const Param&);
  // Whether its results are elements of its inputs, or their places, and so the same in a wider dtype.
  bool (*only_selects)(const Param&);
  // How many of a node's dims, from the first on, are symbols that it binds.
  size_t (*new_symbols)(const Param&, size_t dims);
};

// One struct describes an operator. It has `name`, `Param`, `input_counts` and `infer`; and where the
// defaults do not suit, `role`, `traits`, `multiply_adds`, `rectifies` and `only_selects`. Everything else is
// derived from it here.
template <class Op>
struct Derived {
  using P = typename Op::Param;

  static constexpr Role role() {
    if constexpr (requires { Op::role; }) return Op::role;
    return Role::Pure;
  }

  static constexpr Traits traits() {
    if constexpr (requires { Op::traits; }) return Op::traits;
    return {};
  }

  static TensorTypes infer(const Param& param, const Operands& in) { return Op::infer(param.as<P>(), in); }

  static bool to_channels_last([[maybe_unused]] Param& stored, [[maybe_unused]] Dims& dims,
                               [[maybe_unused]] const Axes& order) {
    if constexpr (traits().layout != LayoutTrait::Fixed) {
      P param = stored.as<P>();
      if constexpr (requires { Op::format_of(param); }) {
        if (!become_nhwc(Op::format_of(param))) return false;
      } else if constexpr (traits().layout == LayoutTrait::ChannelsLast) {
        if (!become_nhwc(param.format)) return false;
      } else if constexpr (requires { Op::permute_axes(param, dims, order); }) {
        Op::permute_axes(param, dims, order);
      } else if constexpr (requires { param.axis; }) {
        param.axis = inverse_permutation(order)[normalize_axis(param.axis, order.size())];
      }
      stored = std::move(param);
    }
    return true;
  }

  static double multiply_adds([[maybe_unused]] const Param& param, [[maybe_unused]] const TensorDescs& in,
                              [[maybe_unused]] const TensorDesc& out) {
    if constexpr (requires { &Op::multiply_adds; }) return Op::multiply_adds(param.as<P>(), in, out);
    return 0;
  }

  static bool rectifies([[maybe_unused]] const Param& param) {
    if constexpr (requires { &Op::rectifies; }) return Op::rectifies(param.as<P>());
    return false;
  }

  static bool only_selects([[maybe_unused]] const Param& param) {
    if constexpr (requires { &Op::only_selects; }) return Op::only_selects(param.as<P>());
    return false;
  }

  static size_t new_symbols([[maybe_unused]] const Param& param, size_t dims) {
    if constexpr (role() == Role::Control) return param.as<P>().new_symbols;
    return role() == Role::BindsSymbol ? dims : 0;
  }

 private:
  template <class Format>
  static bool become_nhwc(Format& format) {
    return std::exchange(format, Format::NHWC) != Format::NHWC;
  }
};

// FlatBuffers would also drop a -0.0 whose default is 0, so such a param keeps all its fields.
template <ParamObject P>
std::string without_defaults(const Param& param) {
  flatbuffers::FlatBufferBuilder builder(256);
  builder.Finish(P::TableType::Pack(builder, &param.as<P>()));
  const std::string_view bytes(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  return std::string(Param::load<P>(bytes) == param ? bytes : param.bytes());
}

template <class Op>
inline constexpr OperatorType kOperatorType = {
    .name = Op::name,
    .input_counts = Op::input_counts,
    .role = Derived<Op>::role(),
    .traits = Derived<Op>::traits(),
    .infer = Derived<Op>::infer,
    .load_param = Param::load<typename Op::Param>,
    .dump_param = without_defaults<typename Op::Param>,
    .param_fields = Op::Param::TableType::MiniReflectTypeTable,
    .to_channels_last = Derived<Op>::to_channels_last,
    .multiply_adds = Derived<Op>::multiply_adds,
    .rectifies = Derived<Op>::rectifies,
    .only_selects = Derived<Op>::only_selects,
    .new_symbols = Derived<Op>::new_symbols,
};

}  // namespace graven

template <>
struct fmt::formatter<graven::TensorType> : graven::ToStringFormatter {};
