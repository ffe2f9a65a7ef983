#include "python/context.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <functional>

namespace graven::python {
namespace {

// Lets Python's signal handlers, such as that of Ctrl-C, end a loop. They run in the main thread alone.
class SignalCheck {
 public:
  void operator()() {
    constexpr std::chrono::milliseconds kInterval(50);
    const Clock::time_point now = Clock::now();
    if (due_ == Clock::time_point()) due_ = now + kInterval;
    if (now < due_) return;
    due_ = now + kInterval;
    if (syscall(SYS_gettid) != getpid()) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point due_;
};

bool is_on_host(int device_type) {
  return device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value;
}

void require_reachable(int device_type, const runtime::Context& context) {
  const bool is_on_gpu =
      device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
  require(is_on_host(device_type) || (is_on_gpu && !context.model().device().is_host()),
          "it is not in the memory of the host or of the model's device");
}

// Called without the GIL. Python keeps the array alive.
void* allocate_output(nb::handle allocate, const runtime::Context& context, size_t index,
                      const TensorDesc& desc) {
  const nb::gil_scoped_acquire gil;
  const nb::object given = allocate(index, to_tuple(to_dims(desc.shape)));
  const auto name = [&] {
    return fmt::format("the array for output '{}'", context.model().graph().outputs()[index].name);
  };
  return with_context(name, [&] {
    nb::ndarray<nb::c_contig> array;
    require(nb::try_cast(given, array, /*convert=*/false), "it must be dense and writable");
    require_reachable(array.device_type(), context);
    require(desc_of(Array(array)) == desc, "it is {}, but must be {}", desc_of(Array(array)), desc);
    return array.data();
  });
}

void bind_input(runtime::Context& context, size_t index, const Array& array) {
  const auto name = [&] {
    return fmt::format("input '{}'", context.model().graph().inputs()[index].node->name());
  };
  const TensorDesc desc = with_context(name, [&] {
    require_reachable(array.device_type(), context);
    return desc_of(array);
  });
  context.set_input(index, desc.dtype, desc.shape, array.data());
}

}  // namespace

Context::Context(OpenFilePtr source) : source_(std::move(source)), contexts_(source_->models.size()) {
  contexts_[0] = std::make_unique<runtime::Context>(source_->models[0]);
}

Context::~Context() {
  if (!is_of_parent()) return;
  for (std::unique_ptr<runtime::Context>& context : contexts_) std::ignore = context.release();
}

runtime::Context& Context::idle(size_t entry) {
  require(!is_running_, "a context, or a model with state, cannot be used by two threads at once");
  require(!is_of_parent(), "a forked process cannot use its parent's context on a GPU");
  if (!contexts_.at(entry))
    contexts_[entry] = std::make_unique<runtime::Context>(source_->models[entry], *contexts_[0]);
  return *contexts_[entry];
}

nb::list Context::run(size_t entry, const std::vector<Array>& arrays, nb::handle stream, nb::handle allocate,
                      bool waits) {
  runtime::Context& context = idle(entry);
  const Graph& graph = context.model().graph();
  require(arrays.size() == graph.inputs().size(), "every input needs a value");
  for (size_t index = 0; index < arrays.size(); ++index) bind_input(context, index, arrays[index]);
  context.between_iterations(SignalCheck());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (!stream.is_none()) context.stream().borrow(reinterpret_cast<void*>(nb::cast<uintptr_t>(stream)));
  const bool allocates = !allocate.is_none();
  context.set_output_allocator(allocates ? std::bind_front(allocate_output, allocate, std::cref(context))
                                         : runtime::Context::OutputAllocator());
  const bool reads_host =
      std::ranges::any_of(arrays, [](const Array& array) { return is_on_host(array.device_type()); });

  Tensors values;
  {
    is_running_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> on_leaving(&is_running_, [](bool* flag) { *flag = false; });
    const WithoutGil others_may_run;
    context.run();
    // The caller may write to those arrays at once, which no stream orders.
    if (allocates && (waits || reads_host)) context.stream().synchronize();
    while (!allocates && values.size() < graph.outputs().size())
      values.push_back(context.share_output(values.size()));
  }
  nb::list results;
  for (Tensor& value : values) results.append(to_numpy(std::move(value)));
  return results;
}

void Context::cancel() {
  for (const std::unique_ptr<runtime::Context>& context : contexts_) {
    if (context) context->cancel();
  }
}

std::shared_ptr<Context> Context::clone() {
  auto copy = std::make_shared<Context>(source_);
  copy->idle().states().copy_from(idle().states());
  return copy;
}

nb::dict Context::state() {
  nb::dict values;
  for (size_t place = 0; const runtime::Module::State& state : source_->module().states()) {
    Tensor value = idle().states().value(place++);
    values[leniently_decoded(state.name.c_str())] = value ? to_numpy(std::move(value)) : nb::none();
  }
  return values;
}

void Context::set_state(const std::map<std::string, std::optional<Array>>& arrays) {
  std::map<std::string, Tensor> values;
  for (const auto& [name, array] : arrays) values[name] = array ? copy_of(*array) : Tensor();
  idle().states().set_values(values);
}

void bind_context(nb::module_& module) {
  const auto dump = [](Context& context) {
    const std::vector<std::byte> bytes = serialization::dump(context.file());
    return nb::bytes(bytes.data(), bytes.size());
  };
  const auto save = [](Context& context, const nb::bytes& path) {
    serialization::save(context.file(), path.c_str());
  };
  nb::class_<Context>(module, "Context")
      .def("run", &Context::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def("cancel", &Context::cancel)
      .def("set_seed", &Context::set_seed)
      .def("reset", &Context::reset)
      .def("length", &Context::length)
      .def("cut", &Context::cut)
      .def("clone", &Context::clone)
      .def("state", &Context::state)
      .def("set_state", &Context::set_state)
      .def("dump", dump)
      .def("save", save);
}

}  // namespace graven::python
