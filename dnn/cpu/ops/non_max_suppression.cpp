// The candidates of a class are sorted, and each is then compared with the boxes kept, a vector at a time.
#include <bit>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/ops/key_sort.h"
#include "dnn/cpu/ops/selection_simd.h"
#include "schema/selection.h"

namespace graven::dnn::cpu {
namespace {

class NonMaxSuppression final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const auto is_float32 = [&](size_t input) { return problem.inputs[input].dtype == DType::Float32; };
    return std::ranges::all_of(std::array{0, 1, 3, 4}, is_float32);
  }

  explicit NonMaxSuppression(const Problem& problem)
      : scores_(problem.inputs[1].shape),
        boxes_(scores_[2]),
        slots_(problem.dims[0]),
        column_(std::min(slots_, boxes_) + simd::kKeySlack),
        limit_dtype_(problem.inputs[2].dtype),
        is_centered_(problem.param.as<schema::NonMaxSuppressionParam>().centered),
        keys_(workspace_.add<int32_t>(boxes_ + simd::kKeySlack, threads_of(problem))),
        candidates_(workspace_.add<KeyedIndex>(2 * boxes_, threads_of(problem))),
        kept_(workspace_.add<float>(5 * column_, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    pool_of(call.stream).for_ranges(scores_[0] * scores_[1], 20 * boxes_, [&](Range classes, int thread) {
      for (int64_t index = classes.begin; index < classes.end; ++index) suppress(call, index, thread);
    });
  }

 private:
  // Those whose score exceeds the threshold, in the order of the boxes.
  std::span<KeyedIndex> find_candidates(const Call& call, int64_t index, int thread) const {
    KeyedIndex* candidates = candidates_.in(call, thread);
    const float* scores = call.in<float>(1) + index * boxes_;
    int32_t* keys = keys_.in(call, thread);
    kernels_.narrow.make(call.inputs[4], 1, order_, keys);
    const int32_t bound = keys[0];
    kernels_.narrow.make(scores, boxes_, order_, keys);
    size_t count = 0;
    for (int64_t box = 0; box < boxes_; ++box) {
      if (keys[box] >= bound) box += kernels_.narrow.first_below(keys + box, boxes_ - box, bound);
      if (box < boxes_ && !std::isnan(scores[box])) candidates[count++] = {keys[box], box};
    }
    return {candidates, count};
  }

  // One with a NaN meets no other.
  simd::Box box_at(const float* numbers) const {
    simd::Box box{.area = 1};
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      box.low[axis] = is_centered_ ? a - b / 2 : std::min(a, b);
      box.high[axis] = is_centered_ ? a + b / 2 : std::max(b, a);
      if (!(box.low[axis] <= box.high[axis])) return {};
      box.area *= box.high[axis] - box.low[axis];
    }
    return box;
  }

  void suppress(const Call& call, int64_t index, int thread) const {
    const std::span<KeyedIndex> candidates = find_candidates(call, index, thread);
    sort_by_key(candidates, candidates.data() + boxes_);
    const float* boxes = call.in<float>(0) + index / scores_[1] * boxes_ * 4;
    const int64_t limit = std::min(slots_, load_element<int64_t>(call.inputs[2], limit_dtype_, 0));
    int64_t* out = call.out<int64_t>() + index * slots_;
    float* room = kept_.in(call, thread);
    simd::BoxColumns kept{
        {room, room + column_}, {room + 2 * column_, room + 3 * column_}, room + 4 * column_, 0};
    for (const KeyedIndex& candidate : candidates) {
      if (kept.count >= limit) break;
      const simd::Box box = box_at(boxes + 4 * candidate.index);
      if (kernels_.overlaps_any(box, kept, *call.in<float>(3))) continue;
      for (int axis = 0; axis < 2; ++axis) {
        kept.low[axis][kept.count] = box.low[axis];
        kept.high[axis][kept.count] = box.high[axis];
      }
      kept.area[kept.count] = box.area;
      out[kept.count++] = candidate.index;
    }
    std::fill(out + kept.count, out + slots_, -1);
  }

  const simd::SelectionKernels& kernels_ = simd::selection_kernels();
  simd::KeyOrder order_{DType::Float32, /*descends=*/true};
  Shape scores_;
  int64_t boxes_, slots_, column_;
  DType limit_dtype_;
  bool is_centered_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<int32_t> keys_;
  WorkspaceLayout::Part<KeyedIndex> candidates_;
  WorkspaceLayout::Part<float> kept_;
};

}  // namespace

Algorithms non_max_suppression_algorithms() {
  return {{"NonMaxSuppression", "vector", create_if_supported<NonMaxSuppression>}};
}

}  // namespace graven::dnn::cpu
