#include "dnn/cpu/ops/portable.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {

void launch_on_pool(const portable::Launch& launch, const portable::Operands& operands, bool in_double,
                    Stream& stream) {
  pool_of(stream).for_ranges(launch.items, launch.item_cost, [&](Range items, int) {
    portable::run_items(launch, operands, in_double, items);
  });
}

Algorithms portable_algorithms() {
  return portable::algorithms(
      "portable", [](const Problem& problem) { return portable::create_on_host(problem, launch_on_pool); });
}

}  // namespace graven::dnn::cpu
