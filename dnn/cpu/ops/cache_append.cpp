#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

class CacheAppendLines final : public Kernel {
 public:
  static bool supports(const Problem& /*problem*/) { return true; }
  explicit CacheAppendLines(const Problem& problem)
      : g_(std::get<portable::CacheAppend>(portable::launches_for(problem).launches[0].functor)),
        element_bytes_(size_of(problem.outputs[0].dtype)) {}

  void run(const Call& call) override {
    const int64_t copied = call.outputs[0] == call.inputs[0] ? g_.rows : g_.length;
    pool_of(call.stream)
        .for_ranges(g_.outer * g_.parts, copied * g_.width * element_bytes_ / 8, [&](Range lines, int) {
          for (int64_t line = lines.begin; line < lines.end; ++line) fill(call, line);
        });
  }

 private:
  void fill(const Call& call, int64_t line) const {
    const auto of_sample = [&](size_t input) { return call.in<int64_t>(input)[line / g_.lines_per_sample]; };
    const auto [kept, begin, end] =
        g_.lines_per_sample == 0 ? g_.bounds(g_.past, g_.length) : g_.bounds(of_sample(2), of_sample(3));
    const int64_t bytes = g_.width * element_bytes_, stride = bytes * g_.parts;
    std::byte* out = call.out<std::byte>() + g_.offset(line, 0, g_.length) * element_bytes_;
    const auto copy = [&](size_t input, int64_t its_length, Range positions) {
      if (positions.size() == 0) return;
      const std::byte* from = call.in<std::byte>(input) + g_.offset(line, 0, its_length) * element_bytes_;
      std::byte* to = out + positions.begin * stride;
      if (stride == bytes) return copy_rows(from, 0, to, 0, 1, positions.size() * bytes);
      copy_rows(from, stride, to, stride, positions.size(), bytes);
    };
    if (call.outputs[0] != call.inputs[0]) copy(0, g_.past, {0, kept});
    copy(1, g_.rows, {begin, end});
    for (const Range zeros : {Range{kept, begin}, Range{end, g_.length}}) {
      for (int64_t position = zeros.begin; position < zeros.end; ++position)
        std::memset(out + position * stride, 0, bytes);
    }
  }

  portable::CacheAppend g_;
  int64_t element_bytes_;
};

}  // namespace

Algorithms cache_append_algorithms() {
  return {{"CacheAppend", "lines", create_if_supported<CacheAppendLines>}};
}

}  // namespace graven::dnn::cpu
