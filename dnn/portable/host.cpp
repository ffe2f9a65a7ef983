#include "dnn/portable/host.h"

#include <algorithm>

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

struct Host {
  template <class T>
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  // Nearly every tensor has one of these two types, and is accessed directly.
  template <class T>
  using Usual = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  template <class T>
  static constexpr DType kUsual = dtype_of<Usual<T>>();

  template <class T>
  T load(const Operand& from, int64_t at) const {
    if (from.dtype == kUsual<T>) [[likely]]
      return static_cast<const Usual<T>*>(from.data)[at];
    return static_cast<T>(load_element<Wide<T>>(from.data, from.dtype, at));
  }

  template <class T>
  void store(const Operand& to, int64_t at, T value) const {
    if (to.dtype == kUsual<T>) [[likely]] {
      static_cast<Usual<T>*>(to.data)[at] = static_cast<Usual<T>>(value);
    } else {
      store_element<Wide<T>>(to.data, to.dtype, at, value);
    }
  }

  static void refuse_index(int64_t index, int64_t extent) { portable::refuse_index(index, extent); }
};

template <class Real>
void run_items_in(const Functor& any, const Operands& operands, Range items) {
  const Io<Real, Host> io{operands};
  std::visit(
      [&](const auto& functor) {
        for (int64_t item = items.begin; item < items.end; ++item) functor(io, item);
      },
      any);
}

KernelPtr create_reference(const Problem& problem) {
  return create_on_host(problem, [](const Launch& launch, const Operands& operands, bool, Stream&) {
    run_items(launch, operands, /*in_double=*/true, {0, launch.items});
  });
}

}  // namespace

Algorithms reference_algorithms() {
  Algorithms all = algorithms("reference", create_reference);
  for (Algorithm& algorithm : all) algorithm.naive = true;
  return all;
}

KernelPtr create_on_host(const Problem& problem, Launcher launcher) {
  const LaunchList list = launches_for(problem);
  const auto run = [list, launcher, in_double = needs_double(problem),
                    operands = describe_operands(problem)](const Call& call) mutable {
    bind(operands, call);
    for (const Launch& launch : list.launches) launcher(launch, operands, in_double, call.stream);
  };
  return make_kernel(run, list.workspace_bytes);
}

void run_items(const Launch& launch, const Operands& operands, bool in_double, Range items) {
  // A scatter begins with a plain copy, which may be far larger than its updates.
  const auto* copy = std::get_if<StridedCopy>(&launch.functor);
  if (copy != nullptr && copy->source.is_contiguous()) {
    const int64_t size = operands.outputs[0].element_bytes;
    const auto* from =
        static_cast<const std::byte*>(operands.inputs[0].data) + copy->source(items.begin) * size;
    std::copy_n(from, items.size() * size,
                static_cast<std::byte*>(operands.outputs[0].data) + items.begin * size);
    return;
  }
  (in_double ? run_items_in<double> : run_items_in<float>)(launch.functor, operands, items);
}

void refuse_index(int64_t index, int64_t extent) {
  fail("index {} is out of range for an axis of {} elements", index, extent);
}

}  // namespace graven::dnn::portable
