#include "serialization/model_file.h"

namespace graven::serialization {

std::vector<EntryPoint> ModelFile::entry_points() const {
  std::vector<EntryPoint> all{{name, graph}};
  for (const auto& [other_name, other_graph] : other_entry_points) all.push_back({other_name, other_graph});
  return all;
}

size_t ModelFile::entry_point_index(std::string_view entry_point) const {
  const std::vector<EntryPoint> all = entry_points();
  const auto found = std::ranges::find(all, entry_point, &EntryPoint::name);
  if (found == all.end()) {
    const auto quoted = [](const EntryPoint& known) { return fmt::format("'{}'", known.name); };
    fail("the model has no entry point named '{}'; it has {}", entry_point, join(all, ", ", quoted));
  }
  return found - all.begin();
}

ModelFile ModelFile::starting_at(std::string_view entry_point) const {
  const EntryPoint chosen = entry_points()[entry_point_index(entry_point)];
  ModelFile file = *this;
  file.other_entry_points[name] = graph;
  file.other_entry_points.erase(chosen.name);
  file.name = chosen.name;
  file.graph = chosen.graph;
  return file;
}

}  // namespace graven::serialization
