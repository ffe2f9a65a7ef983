#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace graven::test {

// How often operator new is called, on any thread, while `action` runs. Every Buffer calls it too.
int64_t allocations_in(FunctionRef<void()> action);

}  // namespace graven::test
