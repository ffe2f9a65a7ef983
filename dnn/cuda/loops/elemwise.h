#pragma once

#include "base/elemwise_modes.h"
#include "dnn/cuda/queue.h"
#include "dnn/math/indexer.h"

namespace graven::dnn::cuda {

// An elementwise program. Values number the inputs first, then the results of the steps.
template <int kInputs, int kSteps>
struct Program {
  static constexpr int kMaxInputs = kInputs, kMaxSteps = kSteps;

  struct Input {
    const void* data;
    DType dtype;
    Indexer at;
  };
  struct Step {
    ElemwiseMode mode;
    uint8_t arity;
    uint8_t operands[3];
    DType operand_dtype, result_dtype;
    bool is_read_later;  // By a step other than the next.
  };

  int64_t count;
  void* y;
  int input_count, step_count;
  Step steps[kSteps];
  Input inputs[kInputs];
};

// On tensors that are all float16 or all float32, a vector at a time.
using FloatProgram = Program<6, 24>;
// On any types.
using AnyProgram = Program<kMaxProgramValues, kMaxProgramValues>;

void run(const Queue& queue, const FloatProgram& program);
void run(const Queue& queue, const AnyProgram& program);

// A sum or product of two tensors that broadcast whole vectors.
struct Arithmetic {
  DType dtype;
  ElemwiseMode mode;
  Indexer a_at, b_at;
  const void *a, *b;
  void* y;
};

bool is_supported(const Arithmetic& arithmetic);
void run(const Queue& queue, const Arithmetic& arithmetic);

struct Conversion {
  DType from, to;
  int64_t count;
  const void* x;
  void* y;
};

void run(const Queue& queue, const Conversion& conversion);

}  // namespace graven::dnn::cuda
