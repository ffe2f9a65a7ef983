// RotaryEmbedding, and MRotaryEmbedding, whose tokens each have a time, a row and a column.
#include "importer/converters/microsoft/rotary.h"

#include <algorithm>
#include <numeric>

#include "importer/converters/attention_steps.h"
#include "importer/converters/microsoft/family.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer::microsoft {
namespace {

enum Input : size_t { X, Positions, Cosines, Sines };

Var rotate(Var x, Var cosines, Var sines, bool interleaved) {
  const Var y = rotate_pairs(float16_to_float32(x), float16_to_float32(cosines), float16_to_float32(sines),
                             interleaved);
  return opr::cast(y, x.dtype());
}

// The input with an axis of heads.
struct Heads {
  Var x;
  int64_t axis;
  Dim tokens, pairs;  // Of a sample, and the rotated ones of a head.
};

Heads heads_of(NodeContext& node) {
  require(node.real("scale", 1) == 1, "attribute 'scale' is not supported, unless it is 1");
  node.ignore("is_packed_batching");  // It only lifts a check of the sequence's length.
  const int64_t heads = node.integer("num_heads", 0);
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  require(heads >= 0 && rotated >= 0, "num_heads or rotary_embedding_dim is negative");
  Var x = node.input(X);
  opr::require_rank(x.type(), 3, 4, "the input");
  for (const Input table : {Cosines, Sines})
    opr::require_rank(node.input(table).type(), 2, 2, "a cache of cosines or sines");
  const bool is_flat = x.rank() == 3;
  if (is_flat) {
    require(rotated == 0 || heads > 0, "rotary_embedding_dim needs num_heads");
    const Dim size = rotated == 0 ? 2 * node.input(Cosines).shape()[1] : floor_div(x.shape()[2], heads);
    x = opr::reshape(x, {x.shape()[0], x.shape()[1], floor_div(x.shape()[2], size), size});
  }
  return {x, is_flat ? 2 : 1, x.shape()[is_flat ? 1 : 2],
          floor_div(rotated == 0 ? x.shape()[3] : rotated, 2)};
}

Vars rotary_embedding(NodeContext& node) {
  const Heads heads = heads_of(node);
  Var positions = node.input(Positions);
  opr::require_rank(positions.type(), 0, 2, "position_ids");
  // One number is the position of the first token.
  if (positions.rank() < 2)
    positions = opr::reshape(positions, {1, 1}) + opr::iota(node.graph(), heads.tokens, positions.dtype());
  const auto table = [&](Input input) { return opr::slice_axis(node.input(input), 1, 0, heads.pairs); };
  const Var y = rotate_to_positions(heads.x, opr::unsqueeze(positions, {heads.axis}), table(Cosines),
                                    table(Sines), node.flag("interleaved"));
  return {opr::reshape(y, node.input(X).shape())};
}

// For each pair, which of a token's three coordinates turns it.
Shape coordinates_of_pairs(NodeContext& node, int64_t pairs) {
  const auto sections = node.required<Shape>("mrope_section");
  const auto is_count = [&](int64_t count) { return count >= 0 && count <= pairs; };
  require(sections.size() == 3 && std::ranges::all_of(sections, is_count) &&
              std::reduce(sections.begin(), sections.end()) == pairs,
          "mrope_section is [{}], but must be three counts that add up to {}", join(sections), pairs);
  const int64_t layout = node.integer("mrope_layout", 0);
  require(layout == 0 || layout == 1, "mrope_layout is {}", layout);
  Shape coordinates;
  if (layout == 0) {
    for (int64_t coordinate = 0; coordinate < 3; ++coordinate)
      coordinates.insert(coordinates.end(), sections[coordinate], coordinate);
  } else {
    for (int64_t pair = 0; pair < pairs; ++pair)
      coordinates.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
  }
  return coordinates;
}

Vars multimodal_rotary_embedding(NodeContext& node) {
  constexpr int64_t kMostPairs = 1 << 16;
  const Heads heads = heads_of(node);
  const int64_t pairs = heads.pairs.value();
  require(pairs <= kMostPairs, "a head has {} pairs", pairs);
  const Dim batch = heads.x.shape()[0];
  const Var given = opr::reshape(node.input(Positions), {3, batch, heads.tokens});
  const Var coordinates = opr::constant(node.graph(), Tensor::of({pairs}, coordinates_of_pairs(node, pairs)));
  const Var positions = opr::reshape(opr::gather(opr::transpose(given, {1, 2, 0}), coordinates, 2),
                                     {batch * heads.tokens, pairs});
  const auto angles = [&](Input table) {
    const Var rows = opr::gather_elements(opr::slice_axis(node.input(table), 1, 0, pairs), positions);
    return opr::unsqueeze(opr::reshape(rows, {batch, heads.tokens, pairs}), {heads.axis});
  };
  return {opr::reshape(rotate(heads.x, angles(Cosines), angles(Sines), node.flag("interleaved")),
                       node.input(X).shape())};
}

}  // namespace

Var rotate_to_positions(Var x, Var positions, Var cosines, Var sines, bool interleaved) {
  for (const Var table : {cosines, sines})
    opr::require_rank(table.type(), 2, 2, "a cache of cosines or sines");
  return rotate(x, opr::gather(cosines, positions), opr::gather(sines, positions), interleaved);
}

Converters rotary_converters() {
  return {{"com.microsoft.MRotaryEmbedding", multimodal_rotary_embedding},
          {"com.microsoft.RotaryEmbedding", rotary_embedding}};
}

}  // namespace graven::importer::microsoft
