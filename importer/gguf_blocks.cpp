#include "importer/gguf_blocks.h"

#include <algorithm>
#include <cstring>

namespace graven::importer {
namespace {

struct Block {
  const uint8_t* bytes;

  template <class T>
  float number(int at) const {
    T value;
    std::memcpy(&value, bytes + at, sizeof(T));
    return static_cast<float>(value);
  }
  float half(int at) const { return number<Half>(at); }

  // Field i of those that start at `at`. The lowest `bits` of `run` bytes come first, then their next ones.
  int field(int at, int bits, int run, int i) const {
    const int per_run = run * 8 / bits;
    return bytes[at + i / per_run * run + i % run] >> (i % per_run / run * bits) & ((1 << bits) - 1);
  }
};

float real(int level) {
  return static_cast<float>(level);
}

float nonlinear_level(int code) {
  constexpr int kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return real(kLevels[code]);
}

// Twice a float of four bits.
float doubled_e2m1(int code) {
  constexpr int kSizes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return real(code < 8 ? kSizes[code] : -kSizes[code - 8]);
}

int five_bits(Block b, int at, int i) {
  return b.field(at + 4, 4, 16, i) | b.field(at, 1, 1, i) << 4;
}

// Of Q4_K and Q5_K, which have a six-bit scale and a six-bit minimum for each 32 values.
float with_six_bit_scales(Block b, int i, int level) {
  const int part = i / 32;
  const auto six_bits = [&](int which) {
    const int byte = b.bytes[4 + 4 * which + part % 4];
    return real(part < 4 ? byte & 63 : b.field(12, 4, 4, 4 * which + part % 4) | byte >> 6 << 4);
  };
  return b.half(0) * six_bits(0) * real(level) - b.half(2) * six_bits(1);
}

float q2_k(Block b, int i) {
  const int scales = b.bytes[i / 16];
  return b.half(80) * real(scales & 15) * real(b.field(16, 2, 32, i)) - b.half(82) * real(scales >> 4);
}

float q3_k(Block b, int i) {
  const int scale = (b.field(96, 4, 8, i / 16) | b.field(104, 2, 4, i / 16) << 4) - 32;
  return b.half(108) * real(scale) * real((b.field(32, 2, 32, i) | b.field(0, 1, 32, i) << 2) - 4);
}

float q6_k(Block b, int i) {
  const int level = (b.field(0, 4, 64, i) | b.field(128, 2, 32, i) << 4) - 32;
  return b.half(208) * b.number<int8_t>(192 + i / 16) * real(level);
}

float iq4_xs(Block b, int i) {
  const int scale = (b.field(4, 4, 1, i / 32) | b.field(2, 2, 1, i / 32) << 4) - 32;
  return b.half(0) * real(scale) * nonlinear_level(b.field(8, 4, 16, i));
}

// A byte is a fraction in base 3. Runs of 32, 16 and 4 bytes hold five digits each, but the last only four.
float tq1_0(Block b, int i) {
  constexpr int kPowers[] = {1, 3, 9, 27, 81};
  const int start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int place = i - 5 * start;
  return b.half(52) * real(b.bytes[start + place % run] * kPowers[place / run] % 256 * 3 / 256 - 1);
}

float mxfp4(Block b, int i) {
  return std::ldexp(1.0F, b.bytes[0] - 128) * doubled_e2m1(b.field(1, 4, 16, i));
}

// Each 16 values have an unsigned float of eight bits as their scale, whose NaN counts as 0.
float nvfp4(Block b, int i) {
  const int scale = b.bytes[i / 16];
  const int exponent = scale >> 3 & 15;
  const float halved = std::ldexp(real((scale & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 11);
  return (scale == 127 ? 0 : halved) * doubled_e2m1(b.field(4, 4, 8, i));
}

struct Format {
  std::string_view name;
  int values, bytes;  // Of a block.
  float (*value)(Block b, int i);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](Block b, int i) { return b.half(0) * real(2 * b.field(2, 1, 1, i) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return b.half(0) * real(b.field(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return b.half(0) * real(b.field(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block b, int i) { return b.half(0) * real(b.field(4, 4, 16, i)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b, int i) { return b.half(0) * real(five_bits(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block b, int i) { return b.half(0) * real(five_bits(b, 4, i)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return b.half(0) * b.number<int8_t>(2 + i); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return b.half(0) * b.number<int8_t>(4 + i); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block b, int i) { return with_six_bit_scales(b, i, b.field(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) {
       return with_six_bit_scales(b, i, b.field(48, 4, 32, i) | b.field(16, 1, 32, i) << 4);
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return b.number<float>(0) * b.number<int8_t>(4 + i); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return b.half(0) * nonlinear_level(b.field(2, 4, 16, i)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block b, int i) { return b.half(64) * real(b.field(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

}  // namespace

Tensor decode_gguf(std::string_view format, const Tensor& bytes, const Shape& shape) {
  const Format* row = std::ranges::find(kFormats, format, &Format::name);
  require(row != std::end(kFormats), "the format '{}' is not supported", format);
  require(!shape.empty() && shape.back() % row->values == 0,
          "the shape [{}] does not end in whole blocks of {}", join(shape), row->values);
  const int64_t blocks = element_count(shape) / row->values;
  const TensorDesc expected{DType::UInt8, {blocks * row->bytes}};
  require(bytes.desc() == expected, "the input is {}, but must be {}", bytes.desc(), expected);
  return Tensor::build({DType::Float32, shape}, [&](void* data) {
    auto* values = static_cast<float*>(data);
    Block block{reinterpret_cast<const uint8_t*>(bytes.data())};
    for (int64_t index = 0; index < blocks; ++index, block.bytes += row->bytes) {
      for (int i = 0; i < row->values; ++i) *values++ = row->value(block, i);
    }
  });
}

}  // namespace graven::importer
