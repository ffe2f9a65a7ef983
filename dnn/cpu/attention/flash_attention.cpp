#include "dnn/cpu/attention/flash_attention.h"

#include <cstring>
#include <ranges>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {
namespace {

bool are_all_minus_infinity(const float* values, int64_t count) {
  return values[0] == -INFINITY && std::memcmp(values, values + 1, (count - 1) * sizeof(float)) == 0;
}

}  // namespace

FlashAttention::FlashAttention(const Problem& problem, const Split& split, DType keys_and_values)
    : g(attention_geometry(problem)), stored(keys_and_values), threads(threads_of(problem)), split_(split) {
  const int64_t rows = split.group_heads * g.queries;
  const int64_t whole_tasks = g.batch * g.heads / split.group_heads * split.key_parts;
  row_blocks_ =
      std::clamp(ceil_div(threads, whole_tasks), ceil_div(rows, kMostRows), ceil_div(rows, split.row_unit));
  tasks_ = whole_tasks * row_blocks_;
  const int partial_tasks = split.key_parts > 1 ? static_cast<int>(tasks_) : 0;
  queries_ = workspace.add<simd::Query>(most_rows(), std::max(threads, partial_tasks));
  scores_ = workspace.add<float>(most_rows() * score_stride, threads);
  weighted_ = workspace.add<float>(most_rows() * g.value_size, threads);
  partial_results_ = workspace.add<float>(most_rows() * g.value_size, partial_tasks);
}

int64_t FlashAttention::most_rows() const {
  return part_of(split_.group_heads * g.queries, row_blocks_, 0, split_.row_unit).size();
}

FlashAttention::Task FlashAttention::task_at(const Call& call, int64_t index, int thread) const {
  const Range keys = part_of(g.keys, split_.key_parts, index % split_.key_parts);
  index /= split_.key_parts;
  const Range rows =
      part_of(split_.group_heads * g.queries, row_blocks_, index % row_blocks_, split_.row_unit);
  const int64_t head = index / row_blocks_ * split_.group_heads;
  return {call, thread, head / g.heads, head % g.heads, g.key_head_of(head % g.heads), rows, keys};
}

float* FlashAttention::result_of(const Task& task, int64_t head, int64_t query) const {
  return task.call.out<float>() + g.out.at(task.sample, head, query);
}

void FlashAttention::run(const Call& call) {
  const bool is_split = split_.key_parts > 1;
  pool_of(call.stream).for_each(tasks_, [&](int64_t index, int thread) {
    const Task task = task_at(call, index, thread);
    const int slot = is_split ? static_cast<int>(index) : thread;
    attend(task, std::span(queries_.in(call, slot), task.rows.size()),
           is_split ? partial_results_.in(call, slot) : nullptr);
  });
  for (int64_t task = 0; is_split && task < tasks_; task += split_.key_parts) merge_parts(call, task);
}

// A mask that is causal, or that pads, excludes the last keys for all these queries.
int64_t FlashAttention::keys_to_read(std::span<const simd::Query> queries) const {
  const bool masks_keys = g.has_bias && g.excludes_masked && g.bias_key_stride != 0;
  int64_t count = 0;
  for (const simd::Query& query : std::views::reverse(queries)) {
    int64_t end = query.visible_keys;
    if (end <= count || (masks_keys && are_all_minus_infinity(query.bias + count, end - count))) continue;
    while (masks_keys && query.bias[end - 1] == -INFINITY) --end;
    count = end;
  }
  return count;
}

void FlashAttention::attend(const Task& task, std::span<simd::Query> queries, float* partial_results) {
  const FlushDenormals flush;
  const Call& call = task.call;
  const bool is_whole = partial_results == nullptr;
  for_each_row(task, [&](int64_t i, int64_t head, int64_t query) {
    queries[i] = {
        .bias = g.has_bias ? call.in<float>(g.bias.input) + g.bias.at(task.sample, head, query) : nullptr,
        .visible_keys = g.visible_keys(query),
        .out = is_whole ? result_of(task, head, query) : partial_results + i * g.value_size};
  });
  const int64_t end = std::min(task.keys.end, keys_to_read(queries));
  if (!is_whole && end <= task.keys.begin)
    std::fill_n(partial_results, task.rows.size() * g.value_size, 0.0F);

  begin(task);
  float* scores = scores_.in(call, task.thread);
  float* weighted = weighted_.in(call, task.thread);
  for (int64_t first = task.keys.begin; first < end; first += kBlockKeys) {
    const Range keys{first, std::min(first + kBlockKeys, end)};
    multiply_keys(task, keys, scores);
    softmax_.weigh({scores, score_stride, first, keys.size(), static_cast<float>(g.scale), g.bias_key_stride,
                    g.masking_bias},
                   queries);
    multiply_values(task, keys, scores, weighted);
    if (g.hides_values() && std::isnan(reduce_.sum_of_row(weighted, task.rows.size() * g.value_size))) {
      for_each_row(task, [&](int64_t i, int64_t head, int64_t) {
        sum_read_values(task, keys, head, queries[i], scores + i * score_stride, weighted + i * g.value_size);
      });
    }
    softmax_.accumulate(weighted, g.value_size, queries, first == task.keys.begin,
                        is_whole && keys.end == end);
  }
  for (const simd::Query& query : queries) {
    if (is_whole && g.gives_zeros(query.total)) std::fill_n(query.out, g.value_size, 0.0F);
  }
}

// In the GEMM, a hidden value that is not finite makes a NaN even at a weight of zero.
void FlashAttention::sum_read_values(const Task& task, Range keys, int64_t head, const simd::Query& query,
                                     const float* weights, float* out) const {
  if (!std::isnan(reduce_.sum_of_row(out, g.value_size))) return;
  std::fill_n(out, g.value_size, 0.0F);
  for (int64_t key = keys.begin; key < std::min(keys.end, query.visible_keys); ++key) {
    if (query.bias != nullptr && g.excludes(query.bias[key * g.bias_key_stride])) continue;
    const int64_t first = g.v.at(task.sample, g.key_head_of(head), key);
    for (int64_t i = 0; i < g.value_size; ++i) {
      const auto value = load_element<double>(task.call.inputs[g.v.input], stored, first + i);
      out[i] += weights[key - keys.begin] * static_cast<float>(value);
    }
  }
}

void FlashAttention::merge_parts(const Call& call, int64_t first_task) const {
  const Task task = task_at(call, first_task, 0);
  const auto scale = static_cast<float>(g.scale);
  const float logit_scale = simd::scales_late(g.has_bias, scale) ? scale : 1;
  const auto parts = std::views::iota(first_task, first_task + split_.key_parts);
  for_each_row(task, [&](int64_t i, int64_t head, int64_t query) {
    const auto row_of = [&](int64_t part) -> const simd::Query& {
      return queries_.in(call, static_cast<int>(part))[i];
    };
    float largest = -INFINITY;
    for (int64_t part : parts) largest = std::max(largest, row_of(part).largest);
    if (largest == -INFINITY) largest = 0;

    float* out = result_of(task, head, query);
    std::fill_n(out, g.value_size, 0.0F);
    const auto weight_of = [&](int64_t part) {
      return std::exp((row_of(part).largest - largest) * logit_scale);
    };
    float total = 0;
    for (int64_t part : parts) total += row_of(part).total * weight_of(part);
    if (g.gives_zeros(total)) return;
    for (int64_t part : parts)
      softmax_.add_scaled(row_of(part).out, weight_of(part) / total, out, g.value_size);
  });
}

}  // namespace graven::dnn::cpu
