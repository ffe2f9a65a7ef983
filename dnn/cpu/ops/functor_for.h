#pragma once

#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {

// The last functor of the problem's portable kernel, for the geometry and the rules that it holds.
template <class Functor>
Functor functor_for(const Problem& problem) {
  return std::get<Functor>(portable::launches_for(problem).launches.back().functor);
}

}  // namespace graven::dnn::cpu
