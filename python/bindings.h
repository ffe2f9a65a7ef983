#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "editing/network.h"

// The extension module graven._core. It is private: the Python files beside it are the interface.
namespace graven::python {

namespace nb = nanobind;

// Anything dense with the buffer protocol or DLPack.
using Array = nb::ndarray<nb::ro, nb::c_contig>;

// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* thread_;
};

// Paths and words come as bytes, since they need not be UTF-8.
std::string to_text(const nb::bytes& bytes);
std::vector<std::string> to_texts(const std::vector<nb::bytes>& list);
// Names in a model need not be UTF-8 either.
inline nb::object leniently_decoded(const char* text) {
  return nb::bytes(text).attr("decode")("utf-8", "backslashreplace");
}

// From NumPy's name for it.
DType dtype_named(const std::string& name);
TensorDesc desc_of(const Array& array);
Tensor copy_of(const Array& array);
// An Array of bfloat16 over the memory of a dense uint16 array.
nb::object as_bfloat16(nb::handle owner);
// An object with DLPack over dense memory that the caller keeps alive.
nb::object array_at(uintptr_t address, const std::string& dtype, const std::vector<size_t>& shape,
                    bool is_on_gpu);
// Shares the memory, which nothing else may read afterwards.
nb::object to_numpy(Tensor tensor);

// A tuple of ints, and of Dims where the extent is symbolic.
nb::tuple to_tuple(const Dims& dims);
// From ints, names of symbols, and Dims.
Dims dims_from(const nb::iterable& extents);

// The param of an operator from a dict of its fields. Those left out keep their defaults.
Param make_param(const OperatorType& type, const nb::dict& fields);
// The other way, with all fields. The values of enums are in snake case.
nb::dict fields_of(const Param& param);
std::vector<std::string> field_names(const OperatorType& type);

// From (graph, tensors). It has the live nodes alone.
Network copy_of_network(const nb::tuple& source);

void bind_graph(nb::module_& module);
void bind_editing(nb::module_& module);
void bind_control(nb::module_& module);
void bind_lowering(nb::module_& module);
void bind_training(nb::module_& module);
void bind_context(nb::module_& module);
void bind_model(nb::module_& module);

}  // namespace graven::python
