#include "dnn/loops/position.h"

#include <algorithm>

namespace graven::dnn::loops {

Position Position::of(Value value, int64_t extent) {
  return extent > 1 ? Position{0, {{value, extent, 1}}} : Position();
}

int64_t Position::least() const {
  int64_t sum = start;
  for (const Term& term : terms) sum += std::min<int64_t>(term.stride, 0) * (term.extent - 1);
  return sum;
}

int64_t Position::most() const {
  int64_t sum = start;
  for (const Term& term : terms) sum += std::max<int64_t>(term.stride, 0) * (term.extent - 1);
  return sum;
}

Position operator+(Position a, const Position& b) {
  a.start += b.start;
  for (const Position::Term& term : b.terms) {
    const auto place = std::ranges::lower_bound(a.terms, term.value, {}, &Position::Term::value);
    if (place == a.terms.end() || place->value != term.value) {
      a.terms.insert(place, term);
    } else if ((place->stride += term.stride) == 0) {
      a.terms.erase(place);
    }
  }
  return a;
}

Position operator+(Position position, int64_t distance) {
  position.start += distance;
  return position;
}

Position operator*(Position position, int64_t factor) {
  if (factor == 0) return {};
  position.start *= factor;
  for (Position::Term& term : position.terms) term.stride *= factor;
  return position;
}

}  // namespace graven::dnn::loops
