#include "passes/pipeline.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

struct Pass {
  std::string_view name;
  GraphPtr (*run)(const Graph& graph);
  Phase phase = Phase::Main;
};

// In order. A pass may stand in it more than once.
constexpr Pass kPipeline[] = {
    {"lower_variants", lower_variants},
    {"unflip_filters", unflip_filters},
    {"lower_rnn", lower_rnn},
    {"keep_weights_packed", keep_weights_packed},
    {"fold_constants", fold_constants},
    {"common_subexpressions", common_subexpressions},
    {"avoid_copies", avoid_copies},
    {"recognize_activations", recognize_activations},
    {"recognize_layer_norm", recognize_layer_norm},
    {"recognize_attention", recognize_attention},
    {"simplify_arithmetic", simplify_arithmetic},
    {"fold_pad", fold_pad},
    {"fold_batch_norm", fold_batch_norm},
    {"fold_scale", fold_scale},
    // Before attention is arranged, for q, k and v; after it, for its result.
    {"fold_transposes", fold_transposes},
    {"arrange_attention", arrange_attention},
    {"fold_transposes", fold_transposes},
    {"simplify_layout", simplify_layout},
    {"fuse_epilogue", fuse_epilogue},
    {"nhwc", nhwc},
    {"subpixel_convolution", subpixel_convolution},
    // A transpose that a MatMul has taken may now meet its opposite.
    {"fold_transposes", fold_transposes},
    {"simplify_layout", simplify_layout},
    // Where transposes have cancelled, more nodes are neighbours.
    {"fold_scale", fold_scale},
    {"fuse_epilogue", fuse_epilogue},
    // The passes above change weights by building nodes on them.
    {"fold_constants", fold_constants},
    {"merge_projections", merge_projections},
    {"fold_constants", fold_constants},
    {"lower_quantized", lower_quantized},
    // Any earlier, and a slice could come between a Dequantize and its reader.
    {"slice_early", slice_early},
    {"pool_early", pool_early},
    {"tabulate_bytes", tabulate_bytes},
    {"fuse_elemwise", fuse_elemwise},
    {"dead_code", dead_code},

    // The epilogues of products are now spelled out, and a kernel takes one in as a single node.
    {"fuse_elemwise", fuse_elemwise, Phase::AfterCompression},

    {"pad_channels", pad_channels, Phase::AfterNarrowing},
    {"dead_code", dead_code, Phase::AfterNarrowing},
    // Layers that shared their weights, as the heads of a detector do, have each padded a copy.
    {"common_subexpressions", common_subexpressions, Phase::AfterNarrowing},
};

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Pass& pass : kPipeline) {
    if (!contains(names, pass.name)) names.emplace_back(pass.name);
  }
  return names;
}

GraphPtr optimize(GraphPtr graph, const std::vector<std::string>& disabled, const Observer& observer,
                  Phase phase) {
  for (const std::string& name : disabled) {
    if (!contains(pass_names(), name)) fail("there is no pass '{}'; there are {}", name, join(pass_names()));
  }
  for (const Pass& pass : kPipeline) {
    if (pass.phase != phase || contains(disabled, pass.name)) continue;
    GraphPtr next = with_context([&] { return fmt::format("pass {}", pass.name); },
                                 [&] { return in_all_bodies(*graph, pass.run); });
    if (observer) observer(pass.name, *graph, next);
    graph = std::move(next);
  }
  return graph;
}

}  // namespace graven::passes
