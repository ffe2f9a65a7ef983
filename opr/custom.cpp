#include "opr/custom.h"

namespace graven::opr {

void check_custom_param(const CustomParam& param, std::string_view name, uint32_t version) {
  require(param.name == name, "its param is that of '{}'", param.name);
  require(param.version <= version, "it has version {}, but this program knows it up to version {}",
          param.version, version);
}

}  // namespace graven::opr
