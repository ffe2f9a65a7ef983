#pragma once

#include "dnn/math/elemwise.h"

namespace graven::dnn::portable {

// An activation as a functor can hold it.
struct Activation {
  schema::ActivationKind kind;
  double alpha, beta;

  static Activation of(const schema::Activation& stored) {
    return {stored.kind(), stored.alpha(), stored.beta()};
  }

  template <class Real>
  GRAVEN_HOST_DEVICE Real operator()(Real x) const {
    return math::activate<Real>(kind, x, Real(alpha), Real(beta));
  }
};

}  // namespace graven::dnn::portable
