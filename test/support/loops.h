#pragma once

#include "dnn/device.h"
#include "test/support/fixture.h"

namespace graven::test {

// Runs the nest of a fusion a point at a time. It checks that each load is within its tensor, and that each
// element is stored once. Null if there is no nest.
dnn::KernelPtr interpret_loop(const dnn::Fusion& fusion);

// The reference device with fused loops, which `create` makes. A node by itself is one too, where it can be.
dnn::DevicePtr device_with_loops(dnn::KernelPtr (*create)(const dnn::Fusion&) = interpret_loop);

// Some moves, arithmetic and reductions, wired at random. The seed of the fixture does not decide them.
GraphPtr random_loop_graph(Fixture& f, uint64_t seed, bool is_large = false);

// Runs a graph of the fixture, and compares it with the reference. Gives how many nodes each step had, as "3
// 1".
std::string check_steps(const Fixture& f, const dnn::DevicePtr& device);

}  // namespace graven::test
