#include "opr/recurrence.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

using enum schema::RecurrentCell;

template <schema::RecurrentCell kCell, bool kReverse, int64_t kExtra = 0>
Var recurrence(Fixture& f) {
  constexpr int64_t kSize = 19;
  const int64_t columns = opr::gate_count(kCell) * kSize;
  Vars inputs{f.input({5, 3, columns}), f.weight({columns, kSize}, -0.3, 0.3),
              f.input({kCell == Lstm ? 2 : 1, 3, kSize}), f.input_of(Tensor::of<int32_t>({3}, {5, 0, 3}))};
  if (kExtra > 0) inputs.push_back(f.weight({kExtra * kSize}));
  const schema::Activation sigmoid(schema::ActivationKind::Sigmoid, 0, 0);
  const schema::Activation tanh(schema::ActivationKind::Tanh, 0, 0);
  const schema::Activation relu(schema::ActivationKind::Relu, 0, 0);
  return apply<opr::Recurrence>(
      {.cell = kCell, .reverse = kReverse, .gate = sigmoid, .candidate = tanh, .output = relu}, inputs);
}

template <schema::RecurrentCell kCell, bool kReverse>
Var backward(Fixture& f) {
  constexpr int64_t kSize = 19;
  const int64_t gates = opr::gate_count(kCell);
  return apply<opr::RecurrenceBackward>(
      {.cell = kCell, .reverse = kReverse},
      {f.input({5, 3, (gates == 1 ? 1 : gates + 2) * kSize}), f.weight({gates * kSize, kSize}, -0.3, 0.3),
       f.input_of(Tensor::of<int32_t>({3}, {5, 0, 3})), f.input({5, 3, kSize}),
       f.input({kCell == Lstm ? 2 : 1, 3, kSize})});
}

const AddSamples kSamples{
    backward<Simple, true>,           backward<Gru, false>,
    backward<GruResetAfter, true>,    backward<Lstm, false>,
    recurrence<Simple, false>,        recurrence<Gru, true>,
    recurrence<GruResetAfter, false>, recurrence<GruResetAfter, true, 1>,
    recurrence<Lstm, true>,           recurrence<Lstm, false, 3>,
};

}  // namespace
}  // namespace graven::test
