#include "base/fork_guard.h"
#include "loader/open.h"
#include "python/bindings.h"
#include "runtime/context.h"
#include "serialization/model_file.h"

namespace graven::python {
namespace {

// A model that any number of Python threads may run: each run borrows an idle context, or makes one.
class SharedModel {
 public:
  SharedModel(serialization::ModelFile file, const dnn::DeviceOptions& device)
      : file_(std::move(file)), model_(open_model(file_, device)) {}
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;
  ~SharedModel() { forget_contexts_of_parent(); }

  nb::list inputs() const {
    nb::list ports;
    for (Var input : model_->graph().inputs()) ports.append(port(std::string(input.node->name()), input));
    return ports;
  }

  nb::list outputs() const {
    nb::list ports;
    for (const Output& output : model_->graph().outputs()) ports.append(port(output.name, output.var));
    return ports;
  }

  nb::bytes dump() {
    const std::vector<std::byte> bytes = serialization::dump(current_file());
    return nb::bytes(bytes.data(), bytes.size());
  }

  void save(const nb::bytes& path) { serialization::save(current_file(), path.c_str()); }

  nb::dict state() {
    const Loan loan(*this);
    nb::dict values;
    for (size_t index = 0; Tensor & value : loan.context->states()) {
      values[std::string(model_->schedule().states()[index++].node->name()).c_str()] =
          to_numpy(std::move(value));
    }
    return values;
  }

  // The arrays are in the order of the inputs.
  nb::list run(const std::vector<Array>& arrays) {
    require(arrays.size() == model_->graph().inputs().size(), "every input needs a value");
    const int64_t shortages = model_->weights().shortages();
    Tensors values;
    try {
      values = outputs_for(arrays);
    } catch (const Error&) {
      // The arenas of contexts that concurrent runs have left must not be what breaks the memory limit.
      if (model_->weights().shortages() == shortages || idle_.size() <= 1) throw;
      idle_.clear();
      values = outputs_for(arrays);
    }
    nb::list results;
    for (Tensor& value : values) results.append(to_numpy(std::move(value)));
    return results;
  }

 private:
  using ContextPtr = std::unique_ptr<runtime::Context>;

  // Taken and given back under the GIL, which guards the idle list.
  struct Loan {
    explicit Loan(SharedModel& owner) : lender(owner) {
      lender.forget_contexts_of_parent();
      if (lender.idle_.empty()) {
        require(!lender.has_state() || !lender.has_context_,
                "a model with state cannot be used by two threads at once");
        lender.idle_.push_back(std::make_unique<runtime::Context>(lender.model_));
        lender.has_context_ = true;
      }
      context = std::move(lender.idle_.back());
      lender.idle_.pop_back();
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { lender.idle_.push_back(std::move(context)); }

    SharedModel& lender;
    ContextPtr context;
  };

  Tensors outputs_for(const std::vector<Array>& arrays) {
    const Loan loan(*this);
    for (size_t index = 0; index < arrays.size(); ++index) bind(*loan.context, index, arrays[index]);
    const WithoutGil others_may_run;
    loan.context->run();
    Tensors values;
    for (size_t index = 0; index < model_->graph().outputs().size(); ++index)
      values.push_back(loan.context->share_output(index));
    return values;
  }

  bool has_state() const { return !model_->schedule().states().empty(); }

  serialization::ModelFile current_file() {
    return has_state() ? with_states_of(*Loan(*this).context, file_) : file_;
  }

  static nb::tuple port(const std::string& name, Var var) {
    return nb::make_tuple(name, std::string(to_string(var.dtype())), to_tuple(var.shape()));
  }

  void bind(runtime::Context& context, size_t index, const Array& array) const {
    const auto name = [&] { return fmt::format("input '{}'", model_->graph().inputs()[index].node->name()); };
    const TensorDesc desc = with_context(name, [&] {
      require(array.device_type() == nb::device::cpu::value, "it is not in the host's memory");
      return desc_of(array);
    });
    context.set_input(index, desc.dtype, desc.shape, array.data());
  }

  // A forked child can neither use nor free what its parent made on a GPU.
  void forget_contexts_of_parent() {
    if (fork_depth_ == fork_depth() || model_->device().is_host()) return;
    fork_depth_ = fork_depth();
    for (ContextPtr& context : idle_) std::ignore = context.release();
    idle_.clear();
  }

  serialization::ModelFile file_;
  runtime::ModelPtr model_;
  std::vector<ContextPtr> idle_;
  bool has_context_ = false;
  int fork_depth_ = fork_depth();
};

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<SharedModel>(module, "Model")
      .def_static("from_file",
                  [](const nb::bytes& path, bool map_file, const std::string& device, int threads, bool tf32,
                     int64_t memory_limit) {
                    const std::string file = path.c_str();
                    return new SharedModel(
                        map_file ? serialization::load_mapped(file) : serialization::load(file),
                        {device, threads, tf32, memory_limit});
                  })
      .def_static(
          "from_bytes",
          [](const nb::bytes& file, const std::string& device, int threads, bool tf32, int64_t memory_limit) {
            const Bytes bytes(static_cast<const std::byte*>(file.data()), file.size());
            return new SharedModel(serialization::load(bytes), {device, threads, tf32, memory_limit});
          })
      .def("inputs", &SharedModel::inputs)
      .def("outputs", &SharedModel::outputs)
      .def("dump", &SharedModel::dump)
      .def("save", &SharedModel::save)
      .def("state", &SharedModel::state)
      .def("run", &SharedModel::run);
}

}  // namespace graven::python
