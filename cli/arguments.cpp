// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "base/protected_inputs.h"
#include "base/text.h"
#include "cli/commands.h"

namespace graven::cli {
namespace {

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", GRAVEN_VERSION);

    CLI::App& compile =
        command("compile", "Compile an ONNX model to a .gvn file", compile_command, "An .onnx file");
    compile.add_option("more", arguments_.entry_points,
                       "Further ones; each file becomes an entry point with its name");
    compile.add_option("-o,--output", arguments_.output, "The .gvn file to write")->required();
    add_compile_flags(compile);
    add_list(compile, "--metadata", arguments_.metadata, "KEY=TEXT", "Store a text with the model");
    compile.add_flag("--stateful", arguments_.stateful,
                     "Keep a decoder's past and present in the context, as a cache");
    add_list(compile, "--state", arguments_.states, "INPUT=OUTPUT",
             "Keep this output for the next run's input");
    add_list(compile, "--last-position", arguments_.last_position, "OUTPUT",
             "Compute only the last position of this output");

    CLI::App& link = command("link", "Join .gvn files as the entry points of one", link_command, nullptr);
    link.add_option("entry_points", arguments_.entry_points, "The first is the default")
        ->type_name("NAME=FILE.gvn")
        ->required();
    link.add_option("-o,--output", arguments_.output, "The .gvn file to write")->required();

    CLI::App& run = command("run", "Run a model on .npy files", run_command);
    add_list(run, "-i,--input", arguments_.inputs, "NAME=FILE.npy", "The value of an input");
    run.add_option("-o,--output", arguments_.output, "The folder for output_0.npy, output_1.npy, ...")
        ->required();
    run.add_option("--seed", arguments_.seed, "Of the random numbers that the model draws; the default is 0")
        ->check([](const std::string& text) { return text.starts_with('-') ? "it cannot be negative" : ""; });
    add_device(run);
    add_loading_flags(run);

    CLI::App& bench = command("bench", "Time a model on random inputs", bench_command);
    add_device(bench);
    add_loading_flags(bench);
    add_list(bench, "-i,--input", arguments_.inputs, "NAME=FILE.npy",
             "The value of an input; others are made up");
    add_shapes(bench, "The shape of an input; other variable extents are as small as the model allows");
    bench.add_option("--seconds", arguments_.seconds, "How long to measure")->check(CLI::Range(0.0, 86400.0));
    bench
        .add_option("--prompt", arguments_.prompt,
                    "For a stateful decoder: the tokens of its prompt; 128 by default")
        ->check(CLI::PositiveNumber);
    bench.add_option("--tokens", arguments_.tokens, "And those that follow one at a time; 64 by default")
        ->check(CLI::PositiveNumber);
    bench.add_flag("--profile", arguments_.profile, "Also time each node");
    bench.add_option("--trace", arguments_.trace, "Write the profile as a JSON trace that Perfetto opens");
    add_json(bench);

    CLI::App& tune = command("tune", "Time the candidate algorithms and store the winners", tune_command);
    tune.add_option("-o,--output", arguments_.output, "The .gvn file to write")->required();
    add_device(tune);
    add_loading_flags(tune);
    add_list(tune, "-i,--input", arguments_.inputs, "NAME=FILE.npy",
             "The value of an input; others are made up");
    add_shapes(tune, "The shape of an input; other variable extents are as small as the model allows");

    CLI::App& verify = command("verify", "Compare the optimised model with the reference loops",
                               verify_command, "An .onnx file");
    add_list(verify, "-i,--input", arguments_.inputs, "NAME=FILE.npy",
             "The value of an input; other floats are random, and integers zeros");
    verify
        .add_option(
            "--tolerance", arguments_.tolerance,
            "Relative L2; 1e-4, 1e-2 with fp16 or TF32, 0.05 with bfloat16, 0.1 with int8, 0.5 with int4")
        ->check(CLI::NonNegativeNumber);
    verify.add_flag("--onnxruntime", arguments_.onnx_runtime,
                    "Compare with ONNX Runtime instead, for results and speed");
    add_compile_flags(verify);
    add_device(verify);

    CLI::App& inspect = command("inspect", "Describe a model", inspect_command, "A .gvn or an .onnx file");
    inspect
        .add_option("--profile", arguments_.profile_file,
                    "Show the times that 'bench --profile --json' has printed")
        ->type_name("FILE.json");
    add_device(inspect);
    add_loading_flags(inspect);
    add_shapes(inspect, "The shape of an input, for the FLOPs and the arena; other variable extents are 1");
    CLI::App& form = *inspect.add_option_group("Form", "Of the output; the default is a table");
    form.require_option(0, 1);
    add_json(form);
    form.add_flag("--dot", arguments_.dot, "Print the graph for Graphviz");
    form.add_flag("--html", arguments_.html, "Print a self-contained page with the graph");

    CLI::App& parts = command("parts", "List what a runtime for a model alone must hold", parts_command);
    add_list(parts, "-i,--input", arguments_.inputs, "NAME=FILE.npy",
             "The value of an input; others are made up");
    add_shapes(parts, "The shape of an input, or an extent, at which it should be fast");
    parts.add_option("--entry", arguments_.entry, "The entry point that those flags are for")
        ->type_name("NAME");

    add_json(command("ops", "List the operators", ops_command, nullptr));

    CLI::App& algorithms =
        command("algorithms", "List a device's algorithms and fusion rules", algorithms_command, nullptr);
    add_device(algorithms);
    add_json(algorithms);
  }

  int run(std::vector<std::string> words) {
    std::ranges::reverse(words);
    try {
      app_.parse(words);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    std::optional<ProtectedInputs> inputs;
    if (action_ != tune_command) inputs.emplace();  // It reads only its model, which it may replace.
    action_(arguments_);
    return 0;
  }

 private:
  using Action = void (*)(const Arguments&);

  CLI::App& command(const char* name, const char* purpose, Action action, const char* model = "A .gvn file") {
    CLI::App& app = *app_.add_subcommand(name, purpose);
    if (model != nullptr) app.add_option("model", arguments_.model, model)->required();
    app.callback([this, action] { action_ = action; });
    return app;
  }

  static void add_list(CLI::App& app, const char* flag, std::vector<std::string>& values, const char* form,
                       const std::string& purpose) {
    app.add_option(flag, values, purpose + "; may be repeated")->type_name(form);
  }

  void add_shapes(CLI::App& app, const char* purpose) {
    add_list(app, "--shape", arguments_.shapes, "NAME=1x3x224x224", purpose);
  }

  void add_compile_flags(CLI::App& app) {
    app.add_option("--precision", arguments_.precision, "Of the computation")
        ->check(CLI::IsMember({"fp32", "fp16", "bf16", "int8"}));
    app.add_option("--calibrate", arguments_.calibrate,
                   "For int8 and fp16: a folder of sample inputs, as .npy files")
        ->type_name("DIR");
    app.add_option("--percentile", arguments_.percentile,
                   "Let the rarest values saturate, as with 99.999; the default is 100, or min-max");
    app.add_option("--weights", arguments_.weights, "Store the weights in fewer bits; it needs no samples")
        ->check(CLI::IsMember({"int8", "int4", "fp16"}));
    app.add_option("--block-size", arguments_.block_size,
                   "How many int8 or int4 weights share a scale: a multiple of 16, by default 32");
    app.add_option("--activations", arguments_.activations,
                   "Whether products with such weights may round their input; by default the model decides")
        ->check(CLI::IsMember({"int8", "fp32"}));
    add_list(app, "--keep-float", arguments_.keep_float, "NODE", "Do not quantise this node");
    add_shapes(app, "Fix the shape of an input");
    app.add_option("--outputs", arguments_.outputs,
                   "Cut the model at these tensors, which become its outputs")
        ->type_name("A,B")
        ->delimiter(',')
        ->allow_extra_args(false);
    add_list(app, "--freeze", arguments_.frozen, "NAME=FILE.npy", "Make an input a constant");
    add_list(app, "--disable-pass", arguments_.disabled_passes, "NAME", "Leave a pass out");
    app.add_flag("--no-passes", arguments_.no_passes, "Leave all passes out");
  }

  void add_device(CLI::App& app) {
    app.add_option("--device", arguments_.device, "cpu (the default), cuda, cuda:N or reference");
    app.add_flag("--tf32", arguments_.tf32, "Let a GPU round the float32 operands of products to TF32");
    app.add_option("--threads", arguments_.threads, "CPU threads; the default is one per core")
        ->check(CLI::Range(1, 1024));
    app.add_option("--memory-limit", arguments_.memory_limit,
                   "Refuse to allocate more, as in 500MB or 1.5GiB")
        ->type_name("SIZE");
    app.add_option("--disable-algorithm", arguments_.disabled_algorithms,
                   "Leave an algorithm or a fusion rule out; may be repeated")
        ->type_name("NAME");
  }

  void add_loading_flags(CLI::App& app) {
    app.add_flag("--map-file", arguments_.map_file,
                 "Share the model file's pages; nothing may write into it meanwhile");
    app.add_option("--entry", arguments_.entry, "The entry point, if not the default one")->type_name("NAME");
  }

  void add_json(CLI::App& app) { app.add_flag("--json", arguments_.json, "Print JSON"); }

  CLI::App app_{"Compiles neural networks and runs them.", "graven"};
  Arguments arguments_;
  Action action_ = nullptr;
};

int report(const std::exception& error, int status) {
  std::fprintf(stderr, "graven: error: %s\n", printable_lines(error.what()).c_str());
  return status;
}

}  // namespace

int run_command_line(std::vector<std::string> words) {
  try {
    const int status = Parser().run(std::move(words));
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    return report(error, 2);
  } catch (const std::bad_alloc&) {
    return report(std::runtime_error("out of memory"), 1);
  } catch (const std::exception& error) {
    return report(error, 1);
  }
}

}  // namespace graven::cli
