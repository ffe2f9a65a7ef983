// One case for each kind of fault that fuzzing or review has found in reading a .gvn file.
#include "opr/convolution.h"
#include "serialization/model_file.h"
#include "test/support/checksums.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using serialization::dump;
using serialization::load;

// Moves the list whose offset is stored at `field` on by four bytes, so that its first number gives its
// length.
void shift_list(const uint8_t* field) {
  flatbuffers::WriteScalar(const_cast<uint8_t*>(field), flatbuffers::ReadScalar<uint32_t>(field) + 4);
}

template <class T>
const uint8_t* address_of(const T* table, flatbuffers::voffset_t field) {
  return reinterpret_cast<const flatbuffers::Table*>(table)->GetAddressOf(field);
}

TEST_CASE("a list of 8-byte numbers out of alignment is never read in place") {
  const Param param(schema::ConvolutionParam{.strides = {1, 1}});
  const std::string bytes(param.bytes());
  shift_list(
      address_of(flatbuffers::GetRoot<schema::Convolution>(bytes.data()), schema::Convolution::VT_STRIDES));
  CHECK_REFUSED(Param::load<schema::ConvolutionParam>(bytes), "'strides' out of alignment");

  Fixture f;
  std::vector<std::byte> file = dump({f.finish({f.weight({1, 1})})});
  shift_list(address_of(parts_of(file)->model->nodes()->Get(0)->value(), schema::Tensor::VT_SHAPE));
  repair_checksums(file);
  CHECK_REFUSED(load(file), "float32[4294967296], but has 4 bytes");
}

TEST_CASE("a stored bool is 0 or 1") {
  Fixture f;
  std::vector<std::byte> file = dump({f.finish({f.constant(Tensor::filled({DType::Bool, {1}}, 1))})});
  file[file.size() - kAlignment] = std::byte{2};
  repair_checksums(file);
  CHECK_REFUSED(load(file), "neither 0 nor 1");
}

TEST_CASE("a small file cannot unfold by sharing its parts") {
  Fixture f;
  const Graph::Scope scope(*f.graph, {std::vector(2000, std::string(10'000, 'a'))});
  CHECK_REFUSED(load(dump({f.finish({f.weight({1})})})), "repeats its parts too often");
}

}  // namespace
}  // namespace graven::test
