#include "dnn/algorithm.h"

#include "base/hash.h"

namespace graven::dnn {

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

}  // namespace graven::dnn
