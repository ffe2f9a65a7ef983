#include "loader/given_models.h"

#include "base/hash.h"
#include "base/parts.h"
#include "runtime/planning/schedule.h"

namespace graven {
namespace {

std::string given_models() {
  std::vector<std::string_view> names;
  for (const Part& part : kGivenParts) {
    if (part.kind == Part::Kind::Model) names.push_back(part.name);
  }
  return join(names);
}

void require_given(const Graph& graph) {
  for (const Node* node : live_nodes_with_bodies(graph)) {
    if (runtime::computes(*node) && !has_part(Part::Kind::Node, signature_of(*node)))
      fail("it has no kernel for {}, with the result {}", describe(*node), node->output_types[0]);
  }
}

}  // namespace

std::string signature_of(const Node& node) {
  uint64_t hash = hash_combine(checksum(node.type->name), checksum(node.param.bytes()));
  for (Var input : node.inputs) {
    hash = hash_combine(hash, checksum(to_string(input.type())));
    hash = hash_combine(hash, input.constant() ? 1 : 0);
  }
  return fmt::format("{:016x}", hash);
}

serialization::ModelFile load_if_given(FunctionRef<serialization::ModelFile()> load) {
  if (kHasAllParts) return load();
  serialization::ModelFile file;
  with_context([] { return fmt::format("this runtime was built for {} alone", given_models()); },
               [&] {
                 file = load();
                 for (const serialization::EntryPoint& entry : file.entry_points())
                   require_given(*entry.graph);
               });
  return file;
}

}  // namespace graven
