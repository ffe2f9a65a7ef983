#pragma once

#include "opr/elemwise.h"

// The parts of a training step. Parameters are State variables, and the optimizers add the nodes that update
// them.
namespace graven::training {

// The mean over the batch, from logits (..., classes) and integer labels (...). A label out of range fails
// the run.
Var cross_entropy(Var logits, Var labels);

// Normalises along axis 1 by the batch's statistics, and keeps running ones as NAME.mean and NAME.variance.
Var batch_norm(Var x, Var gamma, Var beta, const std::string& name, double momentum = 0.1,
               double epsilon = 1e-5);

// The formulas of both are PyTorch's. A rate may be a variable, such as an input that follows a schedule.
struct Sgd {
  opr::Term rate;
  double momentum = 0, weight_decay = 0;
};

struct Adam {
  opr::Term rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
};

void minimize(Var loss, const Vars& parameters, const Sgd& sgd);
void minimize(Var loss, const Vars& parameters, const Adam& adam);

}  // namespace graven::training
