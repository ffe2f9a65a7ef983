#include "passes/readers.h"

#include <algorithm>

#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/sampling.h"

namespace graven::passes {
namespace {

constexpr int kMostMoves = 6;

template <class... Ops>
bool is_any_of(const Node& node) {
  return (node.is<Ops>() || ...);
}

bool ends_in_loops(const Rewriter& rewriter, Var var, int moves) {
  using namespace opr;
  return moves < kMostMoves &&
         is_read_only_by(
             rewriter, var,
             [&](const Node* reader) {
               return is_any_of<Elemwise, FusedElemwise, Cast, LayerNorm, Softmax, Resize>(*reader) ||
                      (is_any_of<Reshape, Transpose, Slice, Concat>(*reader) &&
                       ends_in_loops(rewriter, reader->output(), moves + 1));
             });
}

}  // namespace

bool is_read_only_by(const Rewriter& rewriter, Var var, FunctionRef<bool(const Node*)> is_such) {
  const std::span<const Node* const> readers = rewriter.readers(var);
  return std::ssize(readers) == rewriter.use_count(var) && std::ranges::all_of(readers, is_such);
}

bool is_read_by_loops(const Rewriter& rewriter, Var var) {
  return ends_in_loops(rewriter, var, 0);
}

}  // namespace graven::passes
