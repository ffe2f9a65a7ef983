#include "dnn/fourier_geometry.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "dnn/geometry.h"
#include "schema/fourier.h"

namespace graven::dnn {
namespace {

constexpr uint8_t kRadices[] = {4, 2, 3, 5, 7};

// The lines along one axis of a tensor whose last axis holds the parts of a number.
FourierLines lines_along(const Shape& shape, int64_t axis) {
  const int64_t parts = shape.back();
  const AxisSplit split = split_at(shape, axis);
  return {.per_block = split.inner / parts,
          .block_stride = split.extent * split.inner,
          .line_stride = parts,
          .stride = split.inner,
          .count = static_cast<int>(std::min<int64_t>(split.extent, INT32_MAX)),
          .is_complex = parts == 2};
}

bool has_small_factors(int size) {
  for (int radix : kRadices) {
    while (size % radix == 0) size /= radix;
  }
  return size == 1;
}

// The least product of 2, 3 and 5 that is not below `least`.
int convolution_size(int least) {
  int64_t best = INT32_MAX;
  for (int64_t fives = 1; fives < best; fives *= 5) {
    for (int64_t odd = fives; odd < best; odd *= 3) {
      int64_t size = odd;
      while (size < least) size *= 2;
      best = std::min(best, size);
    }
  }
  return static_cast<int>(best);
}

void add_step(FftPlan& plan, const FftStep& step) {
  plan.steps[plan.step_count++] = step;
}

void add_butterflies(FftPlan& plan) {
  int span = 1;
  for (uint8_t radix : kRadices) {
    for (; plan.size / span % radix == 0; span *= radix)
      add_step(plan, {FftStep::Butterflies, radix, plan.size / radix, span});
  }
}

// For butterflies alone, which touch no tensor.
struct NoLine {
  using Value = double;

  static Complex<double> load(int /*i*/) { return {}; }
  static void store(int /*i*/, const Complex<double>& /*y*/) {}
  static double weight(int /*i*/) { return 1; }
};

// The spectrum of the conjugate chirp, which wraps around the buffer, divided as the inverse transform needs.
void add_filter(const FftPlan& plan, std::vector<Complex<double>>& table) {
  std::vector<Complex<double>> from(plan.size);
  std::vector<Complex<double>> to(plan.size);
  for (int i = 0; i < plan.points; ++i)
    from[i] = from[(plan.size - i) % plan.size] =
        table[plan.chirp_at + i].conjugate().scaled(1.0 / plan.size);
  for (const FftStep* step = plan.steps + 1; step->kind == FftStep::Butterflies; ++step) {
    FftRun<double, NoLine>{plan, *step, table.data(), {}, from.data(), to.data()}(0, 1);
    from.swap(to);
  }
  std::ranges::copy(from, table.begin() + plan.filter_at);
}

}  // namespace

FourierGeometry fourier_geometry(const Problem& problem) {
  const auto& param = problem.param.as<schema::FourierParam>();
  const Shape& x = problem.inputs[0].shape;
  const Shape& y = problem.outputs[0].shape;
  FourierGeometry g{.inverse = param.inverse,
                    .has_window = problem.inputs.size() == 2,
                    .is_mirrored = param.inverse && param.onesided};
  if (g.has_window) {
    g.length = static_cast<int>(problem.inputs[1].count());
    g.in = lines_along(x, 1);
    g.in.per_block = y[1];
    g.in.line_stride = problem.dims[0] * x[2];
    g.out = lines_along(y, 2);
  } else {
    g.length = static_cast<int>(problem.dims[0]);
    g.in = lines_along(x, param.axis);
    g.out = lines_along(y, param.axis);
  }
  g.lines = problem.outputs[0].count() / y.back() / g.out.count;
  return g;
}

FftPlan plan_fft(const FourierGeometry& geometry) {
  FftPlan plan{geometry};
  const bool is_halved = !plan.in.is_complex && plan.length % 2 == 0;
  plan.points = is_halved ? plan.length / 2 : plan.length;
  plan.size = has_small_factors(plan.points) ? plan.points : convolution_size(2 * plan.points - 1);
  plan.chirp_at = plan.size;
  plan.filter_at = plan.chirp_at + (plan.is_convolution() ? plan.points : 0);
  plan.halves_at = plan.filter_at + (plan.is_convolution() ? plan.size : 0);
  plan.table_size = plan.halves_at + (is_halved ? plan.points + 1 : 0);

  add_step(plan, {.kind = FftStep::Load, .items = plan.size});
  add_butterflies(plan);
  if (plan.is_convolution()) {
    add_step(plan, {.kind = FftStep::Filter, .items = plan.size});
    add_butterflies(plan);
  }
  add_step(plan, {.kind = FftStep::Store, .items = plan.out.count});
  return plan;
}

template <class Real>
std::vector<Complex<Real>> fft_table(const FftPlan& plan) {
  std::vector<Complex<double>> table(plan.table_size);
  for (int k = 0; k < plan.size; ++k) table[k] = root_of_unity(k, plan.size);
  for (int k = 0; plan.halves_at + k < plan.table_size; ++k)
    table[plan.halves_at + k] = root_of_unity(k, plan.length);
  if (plan.is_convolution()) {
    for (int64_t k = 0; k < plan.points; ++k)
      table[plan.chirp_at + k] = root_of_unity(k * k, int64_t{2} * plan.points);
    add_filter(plan, table);
  }
  std::vector<Complex<Real>> rounded(table.size());
  std::ranges::transform(table, rounded.begin(), [](const Complex<double>& z) {
    return Complex<Real>{static_cast<Real>(z.re), static_cast<Real>(z.im)};
  });
  return rounded;
}

template std::vector<Complex<float>> fft_table(const FftPlan&);
template std::vector<Complex<double>> fft_table(const FftPlan&);

Complex<double> root_of_unity(int64_t k, int64_t n) {
  const int64_t quarters = 4 * (k % n);
  const double angle = std::numbers::pi / 2 * static_cast<double>(quarters % n) / static_cast<double>(n);
  Complex<double> root{std::cos(angle), -std::sin(angle)};
  for (int64_t turn = 0; turn < quarters / n; ++turn) root = root.over_i();
  return root;
}

bool transforms_in_float64(const Problem& problem) {
  return problem.is<op::Stft>() || problem.outputs[0].dtype == DType::Float64;
}

}  // namespace graven::dnn
