#include "cli/drawing.h"

#include "base/text.h"
#include "cli/summary.h"

namespace graven::cli {
namespace {

constexpr std::string_view kViewer =
#include "cli/viewer.inc"
    ;

std::string replaced(std::string_view text, char letter, std::string_view replacement) {
  std::string result;
  for (const char& each : text) result += each == letter ? replacement : std::string_view(&each, 1);
  return result;
}

// Graphviz reads entities in a label, and takes a backslash for the start of a command.
std::string dot_text(const std::string& text) {
  constexpr size_t kLongest = 200;
  const std::string shown = printable(text.size() > kLongest ? text.substr(0, kLongest) + "..." : text);
  return replaced(replaced(replaced(shown, '&', "&amp;"), '\\', R"(\\)"), '"', R"(\")");
}

Json with_printable_text(const Json& json) {
  if (json.is_string()) return printable(json.get<std::string>());
  if (!json.is_structured()) return json;
  Json result(json.type());
  for (const auto& [key, value] : json.items())
    (json.is_array() ? result.emplace_back() : result[printable(key)]) = with_printable_text(value);
  return result;
}

// Moves the nodes of each body in front of the node that runs it, which then reads the body's outputs too.
// Gives the new position of each node.
std::vector<size_t> flatten(const Json& nodes, const std::string& prefix, Json& flat) {
  std::vector<size_t> positions;
  for (Json node : nodes) {
    for (Json& input : node["inputs"]) input["node"] = positions[input["node"].get<size_t>()];
    const Json bodies = node.value("bodies", Json::array());
    node.erase("bodies");
    if (!prefix.empty())
      node["names"][0] = prefix + (node["names"].empty() ? "" : node["names"][0].get<std::string>());
    for (size_t index = 0; index < bodies.size(); ++index) {
      const std::string role = node["op"] == "While" ? "loop" : index == 0 ? "then" : "else";
      const std::vector<size_t> inner =
          flatten(bodies[index]["nodes"], fmt::format("{}{}: ", prefix, role), flat);
      for (Json output : bodies[index]["outputs"]) {
        output["node"] = inner[output["node"].get<size_t>()];
        node["inputs"].push_back(output);
      }
    }
    positions.push_back(flat.size());
    for (Json& output : node["outputs"]) output["node"] = flat.size();
    flat.push_back(std::move(node));
  }
  return positions;
}

Json flattened(Json summary) {
  Json flat = Json::array();
  const std::vector<size_t> positions = flatten(summary["nodes"], "", flat);
  for (const char* ports : {"inputs", "outputs"}) {
    for (Json& port : summary[ports]) port["node"] = positions[port["node"].get<size_t>()];
  }
  summary["nodes"] = std::move(flat);
  return summary;
}

}  // namespace

std::string to_dot(const Json& nested) {
  const Json summary = flattened(nested);
  const Json& nodes = summary["nodes"];
  const auto is_drawn = [&](const Json& variable) {
    return nodes[variable["node"].get<size_t>()]["op"] != "Constant";
  };
  std::string text = "digraph model {\n  node [shape=box, style=rounded, fontname=Helvetica];\n";
  text += "  edge [fontname=Helvetica, fontsize=10];\n";
  const auto add_box = [&](const std::string& id, const std::string& kind, const std::string& name) {
    text += fmt::format("  {} [label=\"{}\\n{}\"];\n", id, dot_text(kind), dot_text(name));
  };
  const auto add_edge = [&](const Json& variable, const std::string& to) {
    if (is_drawn(variable))
      text += fmt::format("  n{} -> {} [label=\" {}\"];\n", variable["node"].dump(), to,
                          dot_text(type_of(variable)));
  };
  for (const auto& [position, node] : nodes.items()) {
    if (!is_drawn(node["outputs"][0])) continue;
    add_box("n" + position, node["op"], node["names"].empty() ? "" : node["names"][0]);
    for (const Json& input : node["inputs"]) add_edge(input, "n" + position);
  }
  for (const auto& [position, output] : summary["outputs"].items()) {
    add_box("output" + position, "Output", output["name"]);
    add_edge(output, "output" + position);
  }
  return text + "}\n";
}

std::string to_html(const Json& summary) {
  constexpr std::string_view kSlot = "SUMMARY";
  // Inside a script element, only '<' can begin markup.
  const std::string data = replaced(with_printable_text(summary).dump(), '<', R"(\u003c)");
  return std::string(kViewer).replace(kViewer.find(kSlot), kSlot.size(), data);
}

}  // namespace graven::cli
