#include "dnn/attention_geometry.h"
#include "dnn/math/elemwise.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

void attend(const AttentionGeometry& g, const Io& io, int64_t n, int64_t head, int64_t query) {
  auto* scores = static_cast<double*>(io.call.workspace);
  const int64_t keys = g.visible_keys(query);
  const int64_t key_head = g.key_head_of(head);
  const auto bias_of = [&](int64_t key) {
    return g.has_bias ? io.in(g.bias.input)[g.bias.at(n, head, query) + key * g.bias_key_stride] : 0.0;
  };
  double largest = -INFINITY;
  for (int64_t key = 0; key < keys; ++key) {
    double dot = 0;
    for (int64_t i = 0; i < g.size; ++i) {
      dot += io.in(g.q.input)[g.q.at(n, head, query) + i] * io.in(g.k.input)[g.k.at(n, key_head, key) + i];
    }
    scores[key] = bias_of(key) <= g.masking_bias ? bias_of(key) : g.scale * dot + bias_of(key);
    largest = math::maximum(largest, scores[key]);
  }
  if (largest == -INFINITY) largest = 0;
  double total = 0;
  for (int64_t key = 0; key < keys; ++key) total += scores[key] = std::exp(scores[key] - largest);
  for (int64_t i = 0; i < g.value_size; ++i) {
    double sum = 0;
    for (int64_t key = 0; key < keys; ++key) {
      if (!g.excludes(bias_of(key))) sum += scores[key] * io.in(g.v.input)[g.v.at(n, key_head, key) + i];
    }
    io.out().set(g.out.at(n, head, query) + i, g.gives_zeros(static_cast<float>(total)) ? 0 : sum / total);
  }
}

KernelPtr attention(const Problem& problem) {
  const AttentionGeometry g = attention_geometry(problem);
  const auto run = [g](const Io& io) {
    for (int64_t row = 0; row < g.batch * g.heads * g.queries; ++row) {
      attend(g, io, row / g.queries / g.heads, row / g.queries % g.heads, row % g.queries);
    }
  };
  return loops(problem, run, g.keys * int64_t{sizeof(double)});
}

}  // namespace

Algorithms attention_algorithms() {
  return {row("Attention", attention)};
}

}  // namespace graven::dnn::reference
