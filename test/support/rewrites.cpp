#include "test/support/rewrites.h"

#include "opr/elemwise.h"
#include "passes/pipeline.h"
#include "runtime/planning/schedule.h"

namespace graven::test {

void check_rewrites(const std::vector<RewriteCase>& cases) {
  for (const RewriteCase& each : cases) {
    INFO(each.name);
    Fixture f;
    const GraphPtr original = f.finish(each.build(f));
    const GraphPtr optimized = passes::optimize(original);
    std::vector<std::string_view> steps;
    for (const Node* node : optimized->live_nodes()) {
      if (!runtime::computes(*node)) continue;
      const auto* elemwise = node->as<opr::Elemwise>();
      steps.push_back(elemwise != nullptr ? EnumNameElemwiseMode(elemwise->mode) : node->type->name);
    }
    CHECK(join(steps, " ") == each.steps);
    check_close(f.run(optimized, "cpu"), f.run(original));
  }
}

}  // namespace graven::test
