#pragma once

#include "opr/elemwise.h"
#include "training/losses.h"

// The parts of a training step. Parameters are State variables, and the optimizers add the nodes that update
// them.
namespace graven::training {

// Zeroes each element with this probability, and scales the others to keep the mean. Freezing removes it.
Var dropout(Var x, double ratio);

// Normalises along axis 1 by the batch's statistics, and keeps running ones as NAME.mean and NAME.variance.
Var batch_norm(Var x, Var gamma, Var beta, const std::string& name, double momentum = 0.1,
               double epsilon = 1e-5);

struct Gradients {
  Vars parameters, values;
};

Gradients gradients_of(Var loss, const Vars& parameters);
// The L2 norm of all of them together.
Var norm_of(const Gradients& gradients);
// Scales them all alike, so that their norm is at most `max_norm`.
Gradients clip_by_norm(Gradients gradients, double max_norm);

// The formulas of all three are PyTorch's. A rate may be a variable, such as a schedule or an input.
struct Sgd {
  opr::Term rate;
  double momentum = 0, weight_decay = 0;
};

struct Adam {
  opr::Term rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0;
};

// Its decay shrinks the parameters themselves, where Adam's is added to their gradients.
struct AdamW {
  opr::Term rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0.01;
};

// Each makes every run of the graph take one step.
void descend(const Gradients& gradients, const Sgd& sgd);
void descend(const Gradients& gradients, const Adam& adam);
void descend(const Gradients& gradients, const AdamW& adam);

template <class Optimizer>
void minimize(Var loss, const Vars& parameters, const Optimizer& optimizer) {
  descend(gradients_of(loss, parameters), optimizer);
}

// Whether a state of this name is one that these functions add, and so no weight of the model.
bool belongs_to_optimizer(std::string_view state);

}  // namespace graven::training
