#pragma once

#include "dnn/math/elemwise.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {

// activation(sum + bias + z), for operators whose optional inputs 2 and 3 are bias and z.
class Epilogue {
 public:
  Epilogue(const Problem& problem, const schema::Activation& activation) : activation_(activation) {
    if (problem.inputs.size() > 2)
      bias_at_ = broadcast_indexer(problem.inputs[2].shape, problem.outputs[0].shape);
  }

  template <class T>
  void store(const Io& io, int64_t position, T sum) const {
    if (io.input_count() > 2) sum = multiply_add<T>(1, io.in<T>(2)[bias_at_(position)], sum);
    if (io.input_count() > 3) sum = multiply_add<T>(1, io.in<T>(3)[position], sum);
    if constexpr (std::is_floating_point_v<T>) {
      sum = math::activate(activation_.kind(), sum, activation_.alpha(), activation_.beta());
    }
    io.out<T>().set(position, sum);
  }

 private:
  schema::Activation activation_;
  Indexer bias_at_;
};

}  // namespace graven::dnn::reference
