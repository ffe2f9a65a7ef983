#include "dnn/device.h"

namespace graven::dnn {

std::string_view packer_fingerprint() {
  return GRAVEN_PACKER_FINGERPRINT;
}

}  // namespace graven::dnn
