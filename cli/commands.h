#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace graven::cli {

// Returns the exit status: 0 for success, 1 for a refused model or input, 2 for wrong usage.
int run_command_line(std::vector<std::string> words);

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The flags of all commands, as they were typed.
struct Arguments {
  std::string model, output;
  std::string device = "cpu";
  int threads = 0;
  bool tf32 = false;
  bool map_file = false;
  std::optional<std::string> memory_limit;
  std::vector<std::string> inputs, shapes, frozen, disabled_passes, disabled_algorithms, metadata,
      entry_points, outputs;
  std::optional<std::string> entry;
  std::string precision = "fp32";
  std::optional<std::string> calibrate;
  std::optional<double> percentile;
  std::optional<std::string> weights, activations;
  std::optional<int64_t> block_size;
  std::vector<std::string> keep_float;
  bool stateful = false;
  std::vector<std::string> states, last_position;
  int64_t prompt = 128, tokens = 64;
  bool no_passes = false;
  std::optional<double> tolerance;
  bool onnx_runtime = false;
  uint64_t seed = 0;
  double seconds = 2;
  bool json = false, dot = false, html = false;
  bool profile = false;
  std::string trace, profile_file;
};

// A file each.
void compile_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void tune_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void verify_command(const Arguments& arguments);
void link_command(const Arguments& arguments);
void algorithms_command(const Arguments& arguments);
void parts_command(const Arguments& arguments);
void ops_command(const Arguments& arguments);

}  // namespace graven::cli
