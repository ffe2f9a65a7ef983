#pragma once

#include <set>
#include <string>

#include "dnn/family.h"
#include "runtime/context.h"
#include "serialization/model_file.h"

namespace graven::compiler {

// What a runtime needs to run a file on the CPU. It has a reference loop for each node, which makes it right
// at any shape, and the kernels that runs on sample inputs choose, which make it fast at shapes like theirs.
class PartList {
 public:
  PartList(const serialization::ModelFile& file, const std::string& name);

  // Sets a context's inputs and calls `run`, once or more.
  using Runs = FunctionRef<void(runtime::Context& context, FunctionRef<void()> run)>;
  // Adds the kernels that the file's first entry point chooses in these runs, here and on other processors.
  void add_choices(Runs runs);

  // The lines that base/parts.h includes. Those of several files may be joined.
  std::string source() const;

 private:
  void add(Part::Kind kind, std::string_view name) { parts_.emplace(kind, name); }
  void add_graph(const Graph& graph);
  void add_choices(const runtime::ModelPtr& model, Runs runs);
  void add_families(dnn::Families<dnn::Algorithms> families, std::string_view op);

  serialization::ModelFile file_;
  std::set<std::pair<Part::Kind, std::string>> parts_;
};

}  // namespace graven::compiler
