// A line follows the last padded axis, and its elements are runs of the axes after that. Lines that are
// neighbours in the input too are padded together, a column at a time.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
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
    if (source < 0) return fill(call.inputs[1], size_, out, count * line_bytes_);
    const portable::PaddedAxis& axis = pad_.axes[along_];
    const int64_t in_bytes = axis.in * run_bytes_;
    const std::byte* in = call.in<std::byte>(0) + source * in_bytes;
    copy_rows(in, in_bytes, out + axis.before * run_bytes_, line_bytes_, count, in_bytes);
    for (const Range border : {Range{0, axis.before}, Range{axis.before + axis.in, axis.out}}) {
      if (pad_.mode == schema::BorderMode::Constant) {
        std::byte* top = out + border.begin * run_bytes_;
        fill(call.inputs[1], size_, top, border.size() * run_bytes_);
        if (count > 1)
          copy_rows(top, 0, top + line_bytes_, line_bytes_, count - 1, border.size() * run_bytes_);
      } else {
        for (Range rest = border; rest.size() > 0;) rest.begin += copy_stretch(in, out, count, rest);
      }
    }
  }

  // Does as many of the columns as follow the input in one direction, or repeat its edge. Says how many.
  int64_t copy_stretch(const std::byte* in, std::byte* out, int64_t lines, Range columns) const {
    const portable::PaddedAxis& axis = pad_.axes[along_];
    const int64_t source = axis.source(pad_.mode, columns.begin);
    const int64_t in_bytes = axis.in * run_bytes_;
    in += source * run_bytes_;
    out += columns.begin * run_bytes_;
    if (columns.size() <= lines) {
      copy_rows(in, in_bytes, out, line_bytes_, lines, run_bytes_);
      return 1;
    }
    const int64_t step = axis.source(pad_.mode, columns.begin + 1) - source;
    const int64_t most = step == 0    ? columns.size()
                         : step == 1  ? axis.in - source
                         : step == -1 ? source + 1
                                      : 1;
    const int64_t length = std::min(columns.size(), most);
    for (int64_t line = 0; line < lines; ++line, in += in_bytes, out += line_bytes_) {
      step == 0 ? fill(in, run_bytes_, out, length * run_bytes_)
                : copy_rows(in, step * run_bytes_, out, run_bytes_, length, run_bytes_);
    }
    return length;
  }

  // By doubling what is there.
  static void fill(const void* pattern, int64_t pattern_bytes, std::byte* out, int64_t bytes) {
    if (bytes == 0) return;
    std::memcpy(out, pattern, pattern_bytes);
    for (int64_t done = pattern_bytes; done < bytes; done *= 2)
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
