// Files that each later release must load and run. Each holds its own inputs and outputs, as blobs.
#include <filesystem>
#include <set>

#include "graph/real_dim.h"
#include "opr/elemwise.h"
#include "opr/source.h"
#include "runtime/evaluate.h"
#include "serialization/container.h"
#include "serialization/model_file.h"
#include "test/support/gpu.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

namespace fs = std::filesystem;

const fs::path kFolder = GRAVEN_GOLDEN_FOLDER;

std::vector<fs::path> golden_files() {
  std::vector<fs::path> paths;
  for (const fs::path& path : fs::recursive_directory_iterator(kFolder)) {
    if (path.extension() == ".gvn") paths.push_back(path);
  }
  return paths;
}

void store(serialization::ModelFile& file, std::string_view kind, const Tensors& values) {
  const auto blob_of = [](Bytes bytes) {
    return Tensor::copy_of({DType::UInt8, {std::ssize(bytes)}}, bytes);
  };
  for (size_t index = 0; index < values.size(); ++index) {
    file.blobs[fmt::format("{} {}", kind, index)] = blob_of(values[index].bytes());
    file.blobs[fmt::format("{} {} shape", kind, index)] =
        blob_of(std::as_bytes(std::span(values[index].shape())));
  }
}

Tensor stored(const serialization::ModelFile& file, std::string_view kind, size_t index, Var var) {
  const Bytes extents = file.blobs.at(fmt::format("{} {} shape", kind, index)).bytes();
  const Shape shape =
      Tensor::copy_of({DType::Int64, {std::ssize(var.shape())}}, extents).to_vector<int64_t>();
  return Tensor::copy_of({var.dtype(), shape}, file.blobs.at(fmt::format("{} {}", kind, index)).bytes());
}

void check_golden_files_on(const std::string& device) {
  for (const fs::path& path : golden_files()) {
    INFO(path << " on " << device);
    const serialization::ModelFile file = serialization::load(path);
    Tensors inputs;
    Tensors expected;
    for (Var input : file.graph->inputs()) inputs.push_back(stored(file, "input", inputs.size(), input));
    for (const Output& output : file.graph->outputs())
      expected.push_back(stored(file, "output", expected.size(), output.var));
    check_close(runtime::run_once(file.graph, inputs, {device, 2}), expected);
  }
}

TEST_CASE("the files of every format version load and give their results") {
  check_golden_files_on(GENERATE("cpu", "reference"));
}

TEST_CASE("the files of every format version give their results on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_golden_files_on("cuda");
}

// Each operator with each of its input counts.
std::set<std::pair<std::string_view, size_t>> covered_operators() {
  std::set<std::pair<std::string_view, size_t>> covered;
  for (const fs::path& path : golden_files()) {
    const GraphPtr graph = serialization::load(path).graph;
    for (const Node* node : graph->live_nodes()) covered.emplace(node->type->name, node->inputs.size());
  }
  return covered;
}

TEST_CASE("every operator is in a golden file, with each input count") {
  const auto covered = covered_operators();
  for (const OperatorType* type : opr::OperatorTable::builtin().rows()) {
    for (size_t count : type->input_counts.listed()) {
      INFO(type->name << " with " << count << " inputs: run scripts/generate");
      CHECK(covered.contains({type->name, count}));
    }
  }
}

Var every_kind_of_dimension(Fixture& f) {
  const Dim n = Dim::symbol("n");
  const Var x = f.input_of(f.random({f.dtype, {7}}), Dims{n});
  const RealDim real = RealDim::from_integer(n);
  const RealDim scaled = floor((real * 1.3).rounded_to(DType::Float32)) + round(sqrt(real));
  const Dim truncated = max(min((scaled / 0.3).rounded_to(DType::Float16), 99), 2).to_integer();
  return opr::dim_values(x.graph(), {n + 1, n * n, floor_div(n, 2), min(n, 5), max(n, 9), truncated}, {6});
}

TEST_CASE("a module of format 2 keeps its entry points, its metadata and its shared weight") {
  const serialization::ModelFile file = serialization::load(kFolder / "2/module.gvn");
  CHECK(file.metadata.at("purpose") == "a golden file");
  const auto weight_of = [](const Graph& graph) {
    return std::ranges::find_if(graph.nodes(), &Node::is<opr::Constant>)->value.storage();
  };
  CHECK(weight_of(*file.graph) == weight_of(*file.other_entry_points.at("other")));
}

// scripts/generate runs this.
TEST_CASE("write the golden files that this format version lacks", "[.write-golden]") {
  const fs::path folder = kFolder / std::to_string(serialization::kFormatVersion);
  const auto write = [&](const std::string& name, Fixture& f, const Vars& outputs,
                         const GraphPtr& other = nullptr) {
    const fs::path path = folder / (name + ".gvn");
    if (fs::exists(path)) return;
    serialization::ModelFile file{f.finish(outputs)};
    if (other) {
      file.other_entry_points["other"] = other;
      file.metadata["purpose"] = "a golden file";
    }
    store(file, "input", f.inputs);
    store(file, "output", f.run(file.graph));
    serialization::save(file, path);
  };
  const auto covered = covered_operators();
  for (const Sample& sample : samples()) {
    Fixture f;
    const Node& node = *sample(f).node;
    if (!covered.contains({node.type->name, node.inputs.size()}))
      write(fmt::format("{}-{}", node.type->name, node.inputs.size()), f, node.outputs());
  }

  Fixture symbolic;
  write("dimensions", symbolic, {every_kind_of_dimension(symbolic)});

  Fixture typed;
  Vars weights;
  for (DType dtype : schema::EnumValuesDType())
    weights.push_back(typed.constant(typed.random({dtype, {3}}, 0, 100)));
  write(fmt::format("types-{}", weights.size()), typed, weights);

  Fixture first;
  Fixture second;
  const Tensor shared = first.random({DType::Float32, {20}});
  write("module", first, {first.input({20}) * first.constant(shared)},
        second.finish({opr::relu(second.constant(shared))}));
}

}  // namespace
}  // namespace graven::test
