#pragma once

#include <cstddef>
#include <cstdint>

// What passes and the planner ask of an operator. The defaults are always safe.
namespace graven {

// How an operator takes a change from NCHW to NHWC.
enum class LayoutTrait : uint8_t {
  Fixed,
  // It computes in whichever layout its inputs come. An `axis` in its param moves with them, unless it has
  //   static void permute_axes(Param& param, Dims& dims, const Axes& order);
  Follows,
  // It is fastest in NHWC, and its param has a `format`, unless it has
  //   static Format& format_of(Param& param);
  ChannelsLast,
};

// In a model that is compiled to float16.
enum class PrecisionTrait : uint8_t {
  Float32,
  OfInputs,  // It keeps values in range, and computes in float16 if what feeds it does.
  Gemm,      // Always float16, for the tensor cores.
};

struct Traits {
  LayoutTrait layout = LayoutTrait::Fixed;
  // The inputs that a change of layout transposes: so many leading ones, and perhaps a residual after others.
  size_t images = SIZE_MAX, residual = SIZE_MAX;
  PrecisionTrait precision = PrecisionTrait::Float32;
  bool only_moves = false;  // It rearranges or drops the elements of its inputs, and computes nothing.
};

}  // namespace graven
