#pragma once

#include "dnn/portable/host.h"

namespace graven::dnn::cpu {

// A portable::Launcher.
void launch_on_pool(const portable::Launch& launch, const portable::Operands& operands, bool in_double,
                    Stream& stream);

}  // namespace graven::dnn::cpu
