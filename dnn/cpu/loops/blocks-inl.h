// Primitives from functions of one element, which the compiler vectorises. Highway includes this once per
// target.
#if defined(GRAVEN_LOOPS_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_LOOPS_BLOCKS_INL_H
#undef GRAVEN_LOOPS_BLOCKS_INL_H
#else
#define GRAVEN_LOOPS_BLOCKS_INL_H
#endif

#include <algorithm>

#include "dnn/cpu/loops/primitives.h"
#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// A bool is read as a byte, since a caller's may be any.
template <class T>
HWY_INLINE T element_of(const void* array, int64_t index) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  return static_cast<T>(static_cast<const Stored*>(array)[index]);
}

template <class... Types>
inline constexpr int64_t kBlockOf = kLongestBlock / std::min({sizeof(Types)...});

template <auto kFunction, class Out, class... Operands>
[[gnu::flatten]] void map_blocks(const void* a, const void* b, const void* c, void* out, int64_t count) {
  const void* const arrays[] = {a, b, c};
  // The compiler then knows that no loop is needed for a rest.
  const int64_t whole = count & -kBlockOf<Out, Operands...>;
  const auto at = [&]<size_t... kIndex>(int64_t i, std::index_sequence<kIndex...>)
                      GRAVEN_INLINE_LAMBDA { return kFunction(element_of<Operands>(arrays[kIndex], i)...); };
  GRAVEN_INDEPENDENT
  for (int64_t i = 0; i < whole; ++i)
    static_cast<Out*>(out)[i] = at(i, std::index_sequence_for<Operands...>());
}

template <auto kFunction, class Out, class... Operands>
constexpr Primitive primitive_of(Out (* /*signature*/)(Operands...)) {
  Primitive primitive{
      map_blocks<kFunction, Out, Operands...>, kBlockOf<Out, Operands...>, {sizeof(Operands)...}};
  primitive.sizes.back() = sizeof(Out);
  return primitive;
}

template <auto kFunction>
inline constexpr Primitive kMapped = primitive_of<kFunction>(kFunction);

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
