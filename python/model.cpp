#include <nanobind/stl/shared_ptr.h>

#include "python/context.h"

namespace graven::python {
namespace {

// A file that any number of Python threads may run: each run borrows an idle context, or makes one. A file
// with state has only one. The GIL guards the list.
class SharedModel {
 public:
  SharedModel(serialization::ModelFile file, const dnn::DeviceOptions& device)
      : source_(std::make_shared<const OpenFile>(std::move(file), device)) {}

  nb::list entry_points() const {
    nb::list names;
    for (const serialization::EntryPoint& entry : source_->entry_points)
      names.append(leniently_decoded(entry.name.c_str()));
    return names;
  }

  size_t entry_point_index(const std::string& name) const { return source_->file.entry_point_index(name); }

  nb::dict metadata() const {
    nb::dict values;
    for (const auto& [key, value] : source_->file.metadata)
      values[leniently_decoded(key.c_str())] = leniently_decoded(value.c_str());
    return values;
  }

  nb::list inputs(size_t entry) const {
    nb::list ports;
    for (Var input : graph_of(entry).inputs())
      ports.append(port(std::string(input.node->name()), input.type()));
    return ports;
  }

  nb::list outputs(size_t entry) const {
    nb::list ports;
    for (const Output& output : graph_of(entry).outputs()) ports.append(port(output.name, output.var.type()));
    return ports;
  }

  nb::list states() const {
    nb::list ports;
    for (const runtime::Module::State& state : source_->module().states())
      ports.append(port(state.name, state.type));
    return ports;
  }

  std::shared_ptr<Context> new_context() const { return std::make_shared<Context>(source_); }

  // The one that the next run takes.
  std::shared_ptr<Context> own_context() { return borrow().context; }

  // The next run starts from it, in whichever context. Contexts that run at once must not draw alike.
  void set_seed(uint64_t seed) {
    next_seed_ = seed;
    for (Pooled& pooled : pool_) pooled.is_seeded = false;
  }

  void cancel() {
    for (const Pooled& pooled : pool_) pooled.context->cancel();
  }

  nb::list run(size_t entry, const std::vector<Array>& arrays, nb::handle stream, nb::handle allocate,
               bool waits) {
    const int64_t shortages = source_->module().weights().shortages();
    try {
      return seeded_context()->run(entry, arrays, stream, allocate, waits);
    } catch (const Error&) {
      // The arenas of contexts that concurrent runs have left must not be what breaks the memory limit.
      const auto is_idle = [](const Pooled& pooled) { return !pooled.context->is_running(); };
      if (source_->module().weights().shortages() == shortages || std::ranges::count_if(pool_, is_idle) <= 1)
        throw;
      std::erase_if(pool_, is_idle);
      return seeded_context()->run(entry, arrays, stream, allocate, waits);
    }
  }

 private:
  // Between the seeds of contexts. It is far from any that a caller would choose next.
  static constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

  struct Pooled {
    std::shared_ptr<Context> context;
    bool is_seeded = false;
  };

  Pooled& borrow() {
    if (!source_->module().states().empty() && !pool_.empty()) return pool_.front();
    std::erase_if(pool_, [](const Pooled& pooled) { return pooled.context->is_of_parent(); });
    const auto idle =
        std::ranges::find_if(pool_, [](const Pooled& pooled) { return !pooled.context->is_running(); });
    return idle != pool_.end() ? *idle : pool_.emplace_back(Pooled{new_context()});
  }

  std::shared_ptr<Context> seeded_context() {
    Pooled& pooled = borrow();
    if (!pooled.is_seeded) {
      pooled.context->set_seed(next_seed_);
      next_seed_ += kSeedStep;
      pooled.is_seeded = true;
    }
    return pooled.context;
  }

  const Graph& graph_of(size_t entry) const { return source_->models.at(entry)->graph(); }

  static nb::tuple port(const std::string& name, const TensorType& type) {
    return nb::make_tuple(name, std::string(to_string(type.dtype)), to_tuple(type.shape));
  }

  OpenFilePtr source_;
  std::vector<Pooled> pool_;
  uint64_t next_seed_ = 0;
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
      .def("states", &SharedModel::states)
      .def("new_context", &SharedModel::new_context)
      .def("own_context", &SharedModel::own_context)
      .def("set_seed", &SharedModel::set_seed)
      .def("cancel", &SharedModel::cancel)
      .def("run", &SharedModel::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
}

}  // namespace graven::python
