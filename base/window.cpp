#include "base/window.h"

namespace graven {

void Window::check(size_t spatial_axes) const {
  const auto check_list = [&](std::string_view name, std::span<const int64_t> values, int64_t least) {
    require(values.empty() || values.size() == spatial_axes, "{} has {} entries for {} spatial axes", name,
            values.size(), spatial_axes);
    for (int64_t value : values) {
      require(value >= least && value <= kMaxWindowStep, "{} holds {}, outside {} to {}", name, value, least,
              kMaxWindowStep);
    }
  };
  check_list("strides", strides_, 1);
  check_list("dilations", dilations_, 1);
  check_list("pads_begin", pads_begin_, 0);
  check_list("pads_end", pads_end_, 0);
  require(pad_mode == PadMode::Explicit || (pads_begin_.empty() && pads_end_.empty()),
          "pads cannot be given together with a Same pad mode");
}

}  // namespace graven
