#include "serialization/model_file.h"

#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "serialization/container.h"
#include "serialization/maker.h"
#include "test/support/checksums.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using serialization::dump;
using serialization::load;

GraphPtr symbolic_graph(Fixture& f) {
  const Dim height = Dim::symbol("height");
  const Var x = f.input_of(f.random({f.dtype, {2, 3, 9, 9}}), Dims{Dim::symbol("batch"), 3, height, height});
  const Var y = opr::convolution(x, f.weight({8, 3, 3, 3}), {.strides = {2, 2}});
  return f.finish({opr::reshape(opr::relu(y), {-1, min(y.shape()[2], 100)})});
}

TEST_CASE("a saved model loads from a path and from memory, with its dimensions and blobs") {
  Fixture f;
  const serialization::ModelFile model{symbolic_graph(f), {{"record", Tensor::of<uint8_t>({2}, {1, 2})}}};
  serialization::save(model, temporary_path("symbolic.gvn"));
  for (const serialization::ModelFile& loaded : {load(temporary_path("symbolic.gvn")), load(dump(model))}) {
    CHECK(loaded.graph->outputs()[0].var.type() == model.graph->outputs()[0].var.type());
    CHECK((loaded.blobs == model.blobs && dump(loaded) == dump(model)));
    CHECK(f.run(loaded.graph) == f.run(model.graph));
    for (const Node& node : loaded.graph->nodes()) {
      if (node.value) CHECK(reinterpret_cast<uintptr_t>(node.value.data()) % kAlignment == 0);
    }
  }
}

TEST_CASE("no damaged byte changes a result unnoticed") {
  Fixture f;
  const GraphPtr graph = symbolic_graph(f);
  const Tensors expected = f.run(graph);
  const std::vector<std::byte> bytes = dump({graph});
  size_t refused = 0;
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::vector<std::byte> damaged = bytes;
    damaged[position] ^= std::byte{0x10};
    try {
      const Tensors from_damaged_padding = f.run(load(damaged).graph);
      REQUIRE(from_damaged_padding == expected);
    } catch (const Error&) {
      ++refused;
    }
    REQUIRE_THROWS_AS(load(Bytes(bytes).first(position)), Error);
  }
  CHECK(refused + 2 * kAlignment >= bytes.size());
}

TEST_CASE("a file of a newer format is refused with both versions") {
  Fixture f;
  std::vector<std::byte> bytes = dump({symbolic_graph(f)});
  bytes[8] = std::byte{serialization::kFormatVersion + 1};
  repair_checksums(bytes);
  CHECK_REFUSED(load(bytes), fmt::format("has format version {}, but this Graven reads up to version {}",
                                         serialization::kFormatVersion + 1, serialization::kFormatVersion));
}

TEST_CASE("makers are found by operator and input count") {
  const opr::OperatorTable& builtin = opr::OperatorTable::builtin();
  CHECK_REFUSED(serialization::Maker::find(builtin, "ConvBias", 5),
                "ConvBias has no maker for 5 inputs; it takes 2, 3 or 4");
  Fixture f;
  CHECK_REFUSED(load(dump({symbolic_graph(f)}), opr::OperatorTable()), "unknown operator 'Input'");
}

TEST_CASE("a param with an unknown enum value is refused") {
  const Param stored(opr::Elemwise::Param{.mode = static_cast<ElemwiseMode>(200)});
  CHECK_REFUSED(Param::load<opr::Elemwise::Param>(stored.bytes()), "unknown value 200 for 'mode'");
  CHECK_REFUSED(Param::load<opr::Elemwise::Param>("\xff\xff\xff\x7f garbage"), "damaged");
}

TEST_CASE("saving over a loaded file leaves the loaded model whole") {
  Fixture f;
  const std::string path = temporary_path("replaced.gvn");
  serialization::save({symbolic_graph(f)}, path);
  const GraphPtr loaded = load(path).graph;
  Fixture other;
  serialization::save({other.finish({other.input({1})})}, path);
  CHECK(f.run(loaded) == f.run(f.graph));
  CHECK_REFUSED(serialization::save({loaded}, temporary_path("absent/model.gvn")), "No such file");
}

}  // namespace
}  // namespace graven::test
