#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "opr/table.h"

namespace graven::serialization {

struct EntryPoint {
  std::string name;
  GraphPtr graph;
};

// Named tensors of the model that was compiled, and where a graph still computes them.
struct SourceTensors {
  struct Item {
    std::string name;
    Var var;
    Axes permutation;  // Unless it is empty, transposing `var` by it gives the layout that the source had.
  };

  GraphPtr graph;
  std::vector<Item> items;
};

// What a .gvn file holds. Its entry points share equal weights, and states of the same name.
struct ModelFile {
  // The default one first.
  std::vector<EntryPoint> entry_points() const;
  // Among those. Refuses an unknown name, and lists the known ones.
  size_t entry_point_index(std::string_view entry_point) const;
  // The same file with another default.
  ModelFile starting_at(std::string_view entry_point) const;

  GraphPtr graph;  // Of the default entry point.
  // Disposable speed-ups as uint8 vectors, keyed by everything that they depend on.
  std::map<std::string, Tensor> blobs;
  std::string name = "main";  // Of the default entry point.
  std::map<std::string, GraphPtr> other_entry_points;
  std::map<std::string, std::string> metadata;
  SourceTensors source_tensors;  // They are saved only if their graph is still the default entry point.
};

// The same model always gives the same bytes. A failed save leaves `path` as it was.
void save(const ModelFile& model, const std::string& path);
std::vector<std::byte> dump(const ModelFile& model);

// The graph and its weights do not depend on the file afterwards. Blobs are read from it when they are
// needed.
ModelFile load(const std::string& path, const opr::OperatorTable& operators = opr::OperatorTable::builtin());
// Shares the file's pages instead, so nothing may write into the file while the model lives.
ModelFile load_mapped(const std::string& path,
                      const opr::OperatorTable& operators = opr::OperatorTable::builtin());
// Keeps a copy of the bytes.
ModelFile load(Bytes bytes, const opr::OperatorTable& operators = opr::OperatorTable::builtin());

}  // namespace graven::serialization
