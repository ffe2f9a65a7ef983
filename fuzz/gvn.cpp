// Loads, plans and runs mutated .gvn files.
#include <cstring>

#include "base/hash.h"
#include "fuzz/exercise.h"
#include "opr/table.h"
#include "schema/model.h"
#include "test/support/checksums.h"

namespace graven::fuzz {
namespace {

template <class Items>
auto& pick(Items& items, std::mt19937_64& random) {
  return items[random() % items.size()];
}

template <class T>
void overwrite_one(std::vector<uint8_t>& bytes, T value, std::mt19937_64& random) {
  if (bytes.size() >= sizeof(T))
    std::memcpy(bytes.data() + random() % (bytes.size() / sizeof(T)) * sizeof(T), &value, sizeof(T));
}

uint32_t add_constant(schema::ModelParam& model, int64_t value) {
  model.dims.push_back(std::make_unique<schema::DimParam>());
  model.dims.back()->value = value;
  return model.dims.size() - 1;
}

// One edit that leaves the FlatBuffer well formed, which edits to bytes seldom do.
void mutate_graph(schema::ModelParam& model, std::mt19937_64& random) {
  const size_t position = random() % model.nodes.size();
  schema::NodeParam& node = *model.nodes[position];
  // Most nodes are inputs and constants, whose params hold little.
  schema::NodeParam& busiest = **std::ranges::max_element(
      model.nodes, {}, [](const auto& candidate) { return candidate->inputs.size(); });
  schema::NodeParam& computing = node.inputs.empty() ? busiest : node;
  const int64_t integer = awkward_integer(random);
  switch (random() % 16) {
    case 0: computing.op = pick(opr::OperatorTable::builtin().rows(), random)->name; break;
    case 1: computing.inputs.resize(random() % (computing.inputs.size() + 2)); break;
    case 2:
      if (!computing.inputs.empty()) pick(computing.inputs, random) = schema::Var(position, 0);
      break;
    case 3: node.dims.resize(random() % (node.dims.size() + 2), add_constant(model, integer)); break;
    case 4:
    case 5:
      if (!node.dims.empty()) pick(node.dims, random) = add_constant(model, integer);
      break;
    case 6:
    case 7:
    case 8:
      if (!model.dims.empty()) pick(model.dims, random)->value = integer;
      break;
    case 9:
      if (node.value && node.value->data && !node.value->shape.empty()) {
        pick(node.value->shape, random) = random() % 2;
        const TensorDesc desc{node.value->dtype, node.value->shape};
        *node.value->data = schema::Segment(node.value->data->offset(), desc.bytes(), 0);
      }
      break;
    case 10: overwrite_one(node.param, static_cast<uint8_t>(random() % 8), random); break;
    case 11: overwrite_one(computing.param, static_cast<uint8_t>(random() % 8), random); break;
    case 12: overwrite_one(computing.param, static_cast<float>(awkward_real(random)), random); break;
    case 13: overwrite_one(computing.param, awkward_real(random), random); break;
    default: overwrite_one(computing.param, integer, random); break;
  }
}

// Empty if the file has no graph to edit.
std::vector<std::byte> with_mutated_graph(std::span<std::byte> file, std::mt19937_64& random) {
  const std::optional<test::FileParts> parts = test::parts_of(file);
  if (!parts || parts->model->nodes()->size() == 0) return {};
  for (const schema::Node* node : *parts->model->nodes()) {
    // Unpacking would read it in place.
    if (node->value() != nullptr && reinterpret_cast<uintptr_t>(node->value()->shape()->Data()) % 8 != 0)
      return {};
  }
  const std::unique_ptr<schema::ModelParam> model(parts->model->UnPack());
  for (uint64_t edits = 1 + random() % 2; edits > 0; --edits) mutate_graph(*model, random);
  return test::with_graph(file, *model);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  std::mt19937_64 random(seed);
  try {
    const auto edited = random() % 4 == 0
                            ? std::vector<std::byte>()
                            : with_mutated_graph(std::as_writable_bytes(std::span(data, size)), random);
    if (!edited.empty() && edited.size() <= capacity) {
      std::memcpy(data, edited.data(), edited.size());
      return edited.size();
    }
  } catch (const Error&) {
    // The shape of a weight was beyond repair.
  }
  return LLVMFuzzerMutate(data, size, size);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes given = std::as_bytes(std::span(data, size));
  std::vector<std::byte> file(given.begin(), given.end());
  test::repair_checksums(file);
  try {
    exercise(serialization::load(file), checksum(given));
  } catch (const Error&) {
    // Refused.
  }
  return 0;
}

}  // namespace graven::fuzz
