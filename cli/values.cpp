#include "cli/values.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "compiler/npy.h"
#include "loader/open.h"

namespace graven::cli {
namespace {

// Names and paths may both hold '=': `is_value` picks the split, and the last '=' stands in if it picks none.
template <class T, class IsValue, class Parse>
std::map<std::string, T> parse_assignments(const std::vector<std::string>& assignments, std::string_view form,
                                           IsValue is_value, Parse parse) {
  std::map<std::string, T> values;
  for (const std::string& text : assignments) {
    size_t split = split_assignment(text, form).first.size();
    while (split != text.rfind('=') && !is_value(text.substr(split + 1))) split = text.find('=', split + 1);
    const std::string name = text.substr(0, split);
    if (values.contains(name)) throw UsageError(fmt::format("'{}' is given twice", name));
    values[name] = parse(text.substr(split + 1));
  }
  return values;
}

std::map<std::string, std::string> parse_texts(const std::vector<std::string>& assignments,
                                               std::string_view form) {
  return parse_assignments<std::string>(
      assignments, form, [](const std::string&) { return true; }, std::identity());
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    if (!shape.empty() && *next == 'x') ++next;
    const auto [rest, error] = std::from_chars(next, end, shape.emplace_back());
    if (error != std::errc() || *next == '-')
      throw UsageError(fmt::format("'{}' is not a shape like 1x3x224x224", text));
    next = rest;
  }
  return shape;
}

int64_t parse_size(const std::string& text) {
  static const std::map<std::string, double> kUnits{{"", 1},        {"k", 1e3},     {"m", 1e6},
                                                    {"g", 1e9},     {"t", 1e12},    {"ki", 0x1p10},
                                                    {"mi", 0x1p20}, {"gi", 0x1p30}, {"ti", 0x1p40}};
  double number = 0;
  const char* const end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), end, number).ptr, end);
  unit.erase(0, unit.find_first_not_of(' '));
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (unit.ends_with('b')) unit.pop_back();
  const double bytes = kUnits.contains(unit) ? number * kUnits.at(unit) : 0;
  // Less than a byte would mean no limit at all.
  if (!(bytes >= 1 && bytes < 0x1p63))
    throw UsageError(fmt::format("'{}' is not a size of a byte or more, like 500MB or 1.5GiB", text));
  return std::llround(bytes);
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& text, std::string_view form) {
  const size_t split = text.find('=');
  if (split == std::string::npos) throw UsageError(fmt::format("'{}' is not of the form {}", text, form));
  return {text.substr(0, split), text.substr(split + 1)};
}

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& assignments) {
  return parse_assignments<Shape>(
      assignments, "NAME=1x3x224x224", [](const std::string&) { return false; }, parse_shape);
}

std::map<std::string, Tensor> read_tensors(const std::vector<std::string>& assignments) {
  const auto exists = [](const std::string& path) { return access(path.c_str(), F_OK) == 0; };
  return parse_assignments<Tensor>(assignments, "NAME=FILE.npy", exists, compiler::read_npy);
}

compiler::CompileOptions compile_options(const Arguments& arguments) {
  const std::vector<std::string> known = passes::pass_names();
  for (const std::string& name : arguments.disabled_passes) {
    if (std::ranges::count(known, name) == 0)
      throw UsageError(fmt::format("there is no pass '{}'; there are {}", name, join(known)));
  }
  return {.import = {parse_shapes(arguments.shapes), read_tensors(arguments.frozen), arguments.outputs},
          .precision = arguments.precision,
          .disabled_passes = arguments.disabled_passes,
          .run_passes = !arguments.no_passes,
          .calibration = {.samples = arguments.calibrate
                                         ? std::optional(compiler::samples_in(*arguments.calibrate))
                                         : std::nullopt,
                          .percentile = arguments.percentile.value_or(100),
                          .keep_float = arguments.keep_float},
          .compression = {arguments.weights, arguments.block_size, arguments.activations},
          .metadata = parse_texts(arguments.metadata, "KEY=TEXT"),
          .state = {arguments.stateful, parse_texts(arguments.states, "INPUT=OUTPUT")},
          .last_position = arguments.last_position};
}

dnn::DeviceOptions device_options(const Arguments& arguments) {
  return {.name = arguments.device,
          .threads = arguments.threads,
          .tf32 = arguments.tf32,
          .memory_limit = arguments.memory_limit ? parse_size(*arguments.memory_limit) : 0,
          .disabled = arguments.disabled_algorithms};
}

serialization::ModelFile load_file(const Arguments& arguments) {
  return arguments.map_file ? serialization::load_mapped(arguments.model)
                            : serialization::load(arguments.model);
}

serialization::ModelFile load_model(const Arguments& arguments) {
  const serialization::ModelFile file = load_file(arguments);
  return file.starting_at(arguments.entry.value_or(file.name));
}

runtime::ModelPtr open_model(const Arguments& arguments) {
  return graven::open_model(load_model(arguments), device_options(arguments));
}

void print_line(const std::string& line) {
  fmt::print("{}\n", printable(line));
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += row[column];
      if (column + 1 < row.size()) line.append(widths[column] + 2 - row[column].size(), ' ');
    }
    print_line(line);
  }
}

}  // namespace graven::cli
