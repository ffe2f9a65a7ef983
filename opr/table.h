#pragma once

#include <string_view>
#include <vector>

#include "graph/operator.h"

namespace graven::opr {

// The operators that a file may use. A program with operators of its own adds them to a copy of the built-in
// table.
class OperatorTable {
 public:
  static const OperatorTable& builtin();

  // The type must outlive the table and every graph that uses it.
  void add(const OperatorType& type);
  // Null if there is none.
  const OperatorType* find(std::string_view name) const;
  const std::vector<const OperatorType*>& rows() const { return rows_; }

 private:
  std::vector<const OperatorType*> rows_;
};

}  // namespace graven::opr
