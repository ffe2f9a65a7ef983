#pragma once

#include "graph/graph.h"

namespace graven {

// While it lives, it hears of each rewrite that its thread finishes, unless a later listener does.
class RewriteListener {
 public:
  RewriteListener(const RewriteListener&) = delete;
  RewriteListener& operator=(const RewriteListener&) = delete;

  // `replacements` are by the id of the source's variable, and empty for those that were not live.
  virtual void rewritten(const Graph& source, const GraphPtr& target, const Vars& replacements) = 0;

 protected:
  RewriteListener();
  ~RewriteListener();

 private:
  RewriteListener* outer_;
};

}  // namespace graven
