#include <unistd.h>

#include <chrono>

#include "base/fork_guard.h"
#include "loader/open.h"
#include "python/bindings.h"
#include "runtime/context.h"
#include "serialization/model_file.h"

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
    if (gettid() != getpid()) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point due_;
};

// A file that any number of Python threads may run: each run borrows idle contexts, or makes them. Entry
// points go by their places in ModelFile::entry_points.
class SharedModel {
 public:
  SharedModel(serialization::ModelFile file, const dnn::DeviceOptions& device)
      : file_(std::move(file)), models_(open_entry_points(file_, device)) {}
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;
  ~SharedModel() { forget_contexts_of_parent(); }

  nb::list entry_points() const {
    nb::list names;
    for (const serialization::EntryPoint& entry : file_.entry_points())
      names.append(leniently_decoded(entry.name.c_str()));
    return names;
  }

  size_t entry_point_index(const std::string& name) const { return file_.entry_point_index(name); }

  nb::dict metadata() const {
    nb::dict values;
    for (const auto& [key, value] : file_.metadata)
      values[leniently_decoded(key.c_str())] = leniently_decoded(value.c_str());
    return values;
  }

  nb::list inputs(size_t entry) const {
    nb::list ports;
    for (Var input : graph_of(entry).inputs()) ports.append(port(std::string(input.node->name()), input));
    return ports;
  }

  nb::list outputs(size_t entry) const {
    nb::list ports;
    for (const Output& output : graph_of(entry).outputs()) ports.append(port(output.name, output.var));
    return ports;
  }

  nb::bytes dump() {
    const std::vector<std::byte> bytes = serialization::dump(current_file());
    return nb::bytes(bytes.data(), bytes.size());
  }

  void save(const nb::bytes& path) { serialization::save(current_file(), path.c_str()); }

  nb::dict state() {
    Loan loan(*this);
    nb::dict values;
    for (size_t index = 0; Tensor & value : loan.context(0).states())
      values[module().states()[index++].name.c_str()] = to_numpy(std::move(value));
    return values;
  }

  // The next run starts from it, in whichever context. Contexts that run at once must not draw alike.
  void set_seed(uint64_t seed) {
    next_seed_ = seed;
    ++seedings_;
  }

  void cancel() {
    for (const Loan* loan : loans_) {
      for (const ContextPtr& context : loan->contexts) {
        if (context) context->cancel();
      }
    }
  }

  // The arrays are in the order of the inputs.
  nb::list run(size_t entry, const std::vector<Array>& arrays) {
    require(arrays.size() == graph_of(entry).inputs().size(), "every input needs a value");
    const int64_t shortages = module().weights().shortages();
    Tensors values;
    try {
      values = outputs_for(entry, arrays);
    } catch (const Error&) {
      // The arenas of contexts that concurrent runs have left must not be what breaks the memory limit.
      if (module().weights().shortages() == shortages || idle_.size() <= 1) throw;
      idle_.clear();
      values = outputs_for(entry, arrays);
    }
    nb::list results;
    for (Tensor& value : values) results.append(to_numpy(std::move(value)));
    return results;
  }

 private:
  // Between the seeds of contexts. It is far from any that a caller would choose next.
  static constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

  using ContextPtr = std::unique_ptr<runtime::Context>;
  // One for each entry point that has run, and always for the first. They share their state.
  struct Contexts : std::vector<ContextPtr> {
    using vector::vector;
    int64_t seeding = -1;  // The one that they have had.
  };

  // Taken and given back under the GIL, which guards the idle list.
  struct Loan {
    explicit Loan(SharedModel& owner) : lender(owner) {
      lender.forget_contexts_of_parent();
      if (lender.idle_.empty()) {
        require(!lender.has_state() || !lender.has_context_,
                "a model with state cannot be used by two threads at once");
        Contexts made(lender.models_.size());
        made[0] = std::make_unique<runtime::Context>(lender.models_[0]);
        lender.idle_.push_back(std::move(made));
        lender.has_context_ = true;
      }
      contexts = std::move(lender.idle_.back());
      lender.idle_.pop_back();
      lender.loans_.push_back(this);
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      std::erase(lender.loans_, this);
      lender.idle_.push_back(std::move(contexts));
    }

    runtime::Context& context(size_t entry) {
      if (!contexts.at(entry))
        contexts[entry] = std::make_unique<runtime::Context>(lender.models_[entry], *contexts[0]);
      return *contexts[entry];
    }

    SharedModel& lender;
    Contexts contexts;
  };

  Tensors outputs_for(size_t entry, const std::vector<Array>& arrays) {
    Loan loan(*this);
    runtime::Context& context = loan.context(entry);
    for (size_t index = 0; index < arrays.size(); ++index) bind(context, index, arrays[index]);
    if (std::exchange(loan.contexts.seeding, seedings_) != seedings_)
      context.stream().set_seed(std::exchange(next_seed_, next_seed_ + kSeedStep));
    context.between_iterations(SignalCheck());
    const WithoutGil others_may_run;
    context.run();
    Tensors values;
    for (size_t index = 0; index < graph_of(entry).outputs().size(); ++index)
      values.push_back(context.share_output(index));
    return values;
  }

  const runtime::Module& module() const { return models_[0]->module(); }
  const Graph& graph_of(size_t entry) const { return models_.at(entry)->graph(); }
  bool has_state() const { return !module().states().empty(); }

  serialization::ModelFile current_file() {
    return has_state() ? with_states_of(Loan(*this).context(0), file_) : file_;
  }

  static nb::tuple port(const std::string& name, Var var) {
    return nb::make_tuple(name, std::string(to_string(var.dtype())), to_tuple(var.shape()));
  }

  static void bind(runtime::Context& context, size_t index, const Array& array) {
    const auto name = [&] {
      return fmt::format("input '{}'", context.model().graph().inputs()[index].node->name());
    };
    const TensorDesc desc = with_context(name, [&] {
      require(array.device_type() == nb::device::cpu::value, "it is not in the host's memory");
      return desc_of(array);
    });
    context.set_input(index, desc.dtype, desc.shape, array.data());
  }

  // A forked child can neither use nor free what its parent made on a GPU.
  void forget_contexts_of_parent() {
    if (fork_depth_ == fork_depth() || module().device().is_host()) return;
    fork_depth_ = fork_depth();
    for (Contexts& contexts : idle_) {
      for (ContextPtr& context : contexts) std::ignore = context.release();
    }
    idle_.clear();
  }

  serialization::ModelFile file_;
  std::vector<runtime::ModelPtr> models_;
  std::vector<Contexts> idle_;
  std::vector<Loan*> loans_;
  bool has_context_ = false;
  uint64_t next_seed_ = 0;
  int64_t seedings_ = 0;
  int fork_depth_ = fork_depth();
};

// From (device, threads, tf32, memory_limit, disabled algorithms).
dnn::DeviceOptions device_options(const nb::tuple& placement) {
  return {.name = nb::cast<std::string>(placement[0]),
          .threads = nb::cast<int>(placement[1]),
          .tf32 = nb::cast<bool>(placement[2]),
          .memory_limit = nb::cast<int64_t>(placement[3]),
          .disabled = nb::cast<std::vector<std::string>>(placement[4])};
}

SharedModel* from_file(const nb::bytes& path, bool map_file, const nb::tuple& placement) {
  const std::string file = path.c_str();
  return new SharedModel(map_file ? serialization::load_mapped(file) : serialization::load(file),
                         device_options(placement));
}

SharedModel* from_bytes(const nb::bytes& file, const nb::tuple& placement) {
  const Bytes bytes(static_cast<const std::byte*>(file.data()), file.size());
  return new SharedModel(serialization::load(bytes), device_options(placement));
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<SharedModel>(module, "Model")
      .def_static("from_file", from_file)
      .def_static("from_bytes", from_bytes)
      .def("entry_points", &SharedModel::entry_points)
      .def("entry_point_index", &SharedModel::entry_point_index)
      .def("metadata", &SharedModel::metadata)
      .def("inputs", &SharedModel::inputs)
      .def("outputs", &SharedModel::outputs)
      .def("dump", &SharedModel::dump)
      .def("save", &SharedModel::save)
      .def("state", &SharedModel::state)
      .def("set_seed", &SharedModel::set_seed)
      .def("cancel", &SharedModel::cancel)
      .def("run", &SharedModel::run);
}

}  // namespace graven::python
