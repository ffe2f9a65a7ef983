#include "dnn/algorithm.h"

#include <algorithm>

#include "base/hash.h"

namespace graven::dnn {

bool Problem::has_rare_dtype() const {
  return std::ranges::any_of(inputs, is_rare, &TensorDesc::dtype) ||
         std::ranges::any_of(outputs, is_rare, &TensorDesc::dtype);
}

std::string Problem::key() const {
  std::string text = fmt::format("{} {:016x} [{}]", op, checksum(param.bytes()), join(dims));
  for (size_t i = 0; i < inputs.size(); ++i)
    text += fmt::format(" {}{}", is_constant(i) ? "const " : "", inputs[i]);
  return has_rectified_input ? text + " rectified" : text;
}

Algorithms concatenate(std::initializer_list<Algorithms> families) {
  Algorithms all;
  for (const Algorithms& family : families) all.insert(all.end(), family.begin(), family.end());
  return all;
}

Algorithms for_operators(std::initializer_list<std::string_view> operators, const Algorithms& rows) {
  Algorithms all;
  for (std::string_view op : operators) {
    for (const Algorithm& row : rows) all.emplace_back(row).op = op;
  }
  return all;
}

Algorithms taking_rare_dtypes(Algorithms rows) {
  for (Algorithm& row : rows) row.takes_rare_dtypes = true;
  return rows;
}

}  // namespace graven::dnn
