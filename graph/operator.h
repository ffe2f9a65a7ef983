#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "base/param.h"
#include "base/tensor.h"
#include "graph/dim.h"

namespace graven {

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

  size_t size() const { return types.size(); }
  const TensorType& operator[](size_t index) const { return types[index]; }
};

enum class Role : uint8_t {
  Pure,         // The outputs depend on the inputs alone.
  Input,        // The caller provides the value.
  Constant,     // The node holds the value.
  View,         // The first bytes of input 0, under another shape; no kernel runs.
  BindsSymbol,  // A view whose first dim is a new symbol, and input 1 that symbol's value.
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

struct OperatorType {
  std::string_view name;
  InputCounts input_counts;
  Role role;
  TensorTypes (*infer)(const Param&, const Operands&);
  Param (*load_param)(std::string_view bytes);
};

// One struct describes an operator: `name`, `Param`, `input_counts`, `infer`, and `role` unless it is Pure.
// Everything else is derived from it here.
template <class Op>
inline constexpr OperatorType kOperatorType = {
    .name = Op::name,
    .input_counts = Op::input_counts,
    .role =
        [] {
          if constexpr (requires { Op::role; }) return Op::role;
          return Role::Pure;
        }(),
    .infer = [](const Param& param,
                const Operands& in) { return Op::infer(param.as<typename Op::Param>(), in); },
    .load_param = &Param::load<typename Op::Param>,
};

}  // namespace graven

template <>
struct fmt::formatter<graven::TensorType> : graven::ToStringFormatter {};
