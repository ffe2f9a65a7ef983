#include "dnn/portable/host.h"

#include "dnn/cpu/host_device.h"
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
void run_items(const Functor& any, const Operands& operands, Range items) {
  const Io<Real, Host> io{operands};
  std::visit(
      [&](const auto& functor) {
        for (int64_t item = items.begin; item < items.end; ++item) functor(io, item);
      },
      any);
}

template <bool kIsReference>
KernelPtr create(const Problem& problem) {
  const LaunchList list = launches_for(problem);
  return make_kernel(
      [list, in_double = needs_double(problem),
       operands = describe_operands(problem)](const Call& call) mutable {
        bind(operands, call);
        for (const Launch& launch : list.launches) {
          kIsReference ? run_items<double>(launch.functor, operands, {0, launch.items})
                       : run_launch(launch, operands, in_double, call.stream);
        }
      },
      list.workspace_bytes);
}

}  // namespace

Algorithms reference_algorithms() {
  Algorithms all = algorithms("reference", create<true>);
  for (Algorithm& algorithm : all) algorithm.naive = true;
  return all;
}

Algorithms cpu_algorithms() {
  return algorithms("portable", create<false>);
}

void run_launch(const Launch& launch, const Operands& operands, bool in_double, Stream& stream) {
  const auto run = in_double ? run_items<double> : run_items<float>;
  cpu::pool_of(stream).for_ranges(launch.items, launch.item_cost,
                                  [&](Range items, int) { run(launch.functor, operands, items); });
}

void refuse_index(int64_t index, int64_t extent) {
  fail("index {} is out of range for an axis of {} elements", index, extent);
}

}  // namespace graven::dnn::portable
