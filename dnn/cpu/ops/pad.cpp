// A line follows the last padded axis, and its elements are runs of the axes after that. Lines that are
// neighbours in the input too are padded together, a column at a time.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/functor_for.h"

namespace graven::dnn::cpu {
namespace {

class PadLines final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return problem.outputs[0].rank() > 0; }

  explicit PadLines(const Problem& problem)
      : pad_(functor_for<portable::Pad>(problem)), size_(size_of(problem.outputs[0].dtype)) {
    const portable::PaddedAxis& last = pad_.axes[pad_.rank - 1];
    const bool ends_unpadded = pad_.rank > 1 && last.in == last.out;
    along_ = pad_.rank - (ends_unpadded ? 2 : 1);
    run_bytes_ = (ends_unpadded ? last.in : 1) * size_;
    line_bytes_ = pad_.axes[along_].out * run_bytes_;
    lines_ = problem.outputs[0].bytes() / line_bytes_;
  }

  void run(const Call& call) override {
    pool_of(call.stream).for_ranges(lines_, 4 + line_bytes_ / 8, [&](Range lines, int) {
      while (lines.begin < lines.end) {
        const int64_t count = std::min(lines.size(), lines_in_step_with(lines.begin));
        pad_lines(call, lines.begin, count);
        lines.begin += count;
      }
    });
  }

 private:
  // No more than stay in the first-level cache.
  int64_t lines_in_step_with(int64_t line) const {
    constexpr int64_t kBlockBytes = 8192;
    if (along_ == 0) return 1;
    const portable::PaddedAxis& above = pad_.axes[along_ - 1];
    const int64_t at = line % above.out - above.before;
    return at < 0 || at >= above.in ? 1 : std::min(above.in - at, ceil_div(kBlockBytes, line_bytes_));
  }

  void pad_lines(const Call& call, int64_t first, int64_t count) const {
    std::byte* out = call.out<std::byte>() + first * line_bytes_;
    const int64_t source = pad_.source(first, along_);
    if (source < 0) return fill(call, out, count * line_bytes_);
    const portable::PaddedAxis& axis = pad_.axes[along_];
    const int64_t in_bytes = axis.in * run_bytes_;
    const std::byte* in = call.in<std::byte>(0) + source * in_bytes;
    copy_rows(in, in_bytes, out + axis.before * run_bytes_, line_bytes_, count, in_bytes);
    for (const Range border : {Range{0, axis.before}, Range{axis.before + axis.in, axis.out}}) {
      if (pad_.mode == schema::BorderMode::Constant) {
        std::byte* top = out + border.begin * run_bytes_;
        fill(call, top, border.size() * run_bytes_);
        if (count > 1)
          copy_rows(top, 0, top + line_bytes_, line_bytes_, count - 1, border.size() * run_bytes_);
        continue;
      }
      for (int64_t column = border.begin; column < border.end; ++column) {
        copy_rows(in + axis.source(pad_.mode, column) * run_bytes_, in_bytes, out + column * run_bytes_,
                  line_bytes_, count, run_bytes_);
      }
    }
  }

  // With the constant, by doubling what is there.
  void fill(const Call& call, std::byte* out, int64_t bytes) const {
    if (bytes == 0) return;
    std::memcpy(out, call.inputs[1], size_);
    for (int64_t done = size_; done < bytes; done *= 2)
      std::memcpy(out + done, out, std::min(done, bytes - done));
  }

  portable::Pad pad_;
  int64_t size_;
  int along_;
  int64_t run_bytes_, line_bytes_, lines_;
};

}  // namespace

Algorithms pad_algorithms() {
  return {{"Pad", "lines", create_if_supported<PadLines>}};
}

}  // namespace graven::dnn::cpu
