#include "serialization/vocabulary.h"
#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/normalization.h"
#include "serialization/model_file.h"
#include "test/support/checksums.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

struct SavedSoftmax : Fixture {
  SavedSoftmax() { parts_of(bytes).value().model->UnPackTo(&model); }

  serialization::ModelFile load_edited() const { return serialization::load(with_graph(bytes, model)); }

  std::vector<std::byte> bytes = serialization::dump({finish({opr::relu(opr::log_softmax(input({2, 3})))})});
  schema::ModelParam model;
};

TEST_CASE_METHOD(SavedSoftmax,
                 "a file names the fields that differ from their defaults, and its enum values") {
  const auto has = [&](const std::string& term) { return std::ranges::count(model.vocabulary, term) == 1; };
  CHECK(has("Softmax.log"));
  CHECK(has("Elemwise.mode=Relu"));
  CHECK(!has("Input.dtype"));
}

TEST_CASE_METHOD(SavedSoftmax, "what a later release adds is refused by its name") {
  const auto [term, message] = GENERATE(table<std::string, std::string>(
      {{"Softmax.temperature", "the param field 'Softmax.temperature'"},
       {"ConvBias.activation.gamma", "the param field 'ConvBias.activation.gamma'"},
       {"Elemwise.mode=Lgamma", "the value Lgamma for 'Elemwise.mode'"},
       {"dtype=Complex64", "the value Complex64 for 'dtype'"},
       {"dimension=Modulo", "the value Modulo for 'dimension'"}}));
  model.vocabulary.push_back(term);
  CHECK_REFUSED(load_edited(), message);
}

TEST_CASE_METHOD(SavedSoftmax, "an unknown field is refused even if the vocabulary leaves it out") {
  flatbuffers::FlatBufferBuilder builder;
  const flatbuffers::uoffset_t start = builder.StartTable();
  builder.AddElement<float>(flatbuffers::FieldIndexToOffset(9), 2, 0);
  builder.Finish(flatbuffers::Offset<void>(builder.EndTable(start)));
  model.nodes[1]->param.assign(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize());
  CHECK_REFUSED(load_edited(), "field number 9");
}

TEST_CASE("a negative zero in a param survives, though zero is the default") {
  const opr::LayerNorm::Param param{.epsilon = -0.0F};
  const Param stored = param;
  const OperatorType& type = kOperatorType<opr::LayerNorm>;
  CHECK(type.load_param(type.dump_param(stored)) == stored);
  const Param attention = opr::Attention::Param{.scale = -0.0F};
  CHECK(kOperatorType<opr::Attention>.load_param(kOperatorType<opr::Attention>.dump_param(attention)) ==
        attention);
}

}  // namespace

}  // namespace graven::test
