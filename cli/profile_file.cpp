#include "cli/profile_file.h"

#include "base/file.h"

namespace graven::cli {
namespace {

using Index = std::map<std::string, Json*>;

void index_by_name(Json& nodes, Index& index) {
  for (Json& node : nodes) {
    if (node.contains("bodies")) {
      for (Json& body : node["bodies"]) index_by_name(body["nodes"], index);
    }
    index[node["name"]] = &node;
  }
}

// The source, and a graph that loading has rewritten, have other names. There a step counts for the last
// source node that went into it.
Json* node_of(const Json& step, const Index& index, bool is_source) {
  Json names = step.at("names");
  if (!is_source) names.push_back(step.at("name"));
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (const auto found = index.find(name->get<std::string>()); found != index.end()) return found->second;
  }
  return nullptr;
}

}  // namespace

void add_times(Json& nodes, const std::string& path, bool is_source) try {
  Index index;
  index_by_name(nodes, index);
  const Json report = Json::parse(FileContents::read(path).text());
  size_t unknown = 0;
  for (const Json& step : report.at("nodes")) {
    Json* node = node_of(step, index, is_source);
    if (node == nullptr) {
      ++unknown;
      continue;
    }
    (*node)["ms"] = node->value("ms", 0.0) + step.at("ms").get<double>();
    (*node)["algorithm"] = step.at("algorithm").get<std::string>();
  }
  require(unknown * 2 <= report["nodes"].size(), "'{}' is the profile of another model", path);
} catch (const Json::exception&) {
  fail("'{}' is not what 'graven bench --profile --json' prints", path);
}

}  // namespace graven::cli
