#pragma once

#include <set>

#include "dnn/device.h"
#include "test/support/fixture.h"

namespace graven::test {

// With each SIMD target of this machine, on one thread and on several.
void for_each_cpu(FunctionRef<void(const dnn::DevicePtr&)> visit);

using Judge = void (*)(const Tensors& actual, const Tensors& expected);

// Runs the node that makes `output` with every algorithm that takes it, on every device and SIMD target of
// this machine, and compares each with the reference. Gives the names of the CPU's algorithms that ran. The
// node's inputs must be inputs or constants of the fixture.
std::set<std::string> check_algorithms(const Fixture& fixture, Var output, Judge judge = check_close);
// Likewise with every fusion rule that matches in a graph of fixed shapes, whether or not it would pay. It
// uses random inputs, and gives the names of the rules that ran on any device.
std::set<std::string> check_algorithms(const GraphPtr& graph);
// Finishes the fixture with these outputs, and compares what the CPU makes of it with the reference.
void check_on_cpus(Fixture& f, const Vars& outputs, Judge judge = check_close);
// Like the first, on the GPU alone, which must exist.
std::set<std::string> check_on_gpu(const Fixture& fixture, Var output);

}  // namespace graven::test
