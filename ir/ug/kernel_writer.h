#pragma once

#include <vector>

#include "ir/expr/builder.h"
#include "ir/kernel/kernel.h"

namespace ugtune::ug {

// Statements in a Builder's terms. Loads are flat, unmasked, and may fall outside their buffer
// where their value is not used. A kRead's id is a position in `temporaries`.
struct Draft {
  struct Temporary {
    std::vector<Expr> vars;
    Expr value = nullptr;
  };
  struct Output {
    int param = 0;
    std::vector<Expr> vars;
    Strided written;
    Expr value = nullptr;
    Expr scattered_to = nullptr;  // A scatter's index. `written` then has just the extents.
    bool adds = false;
  };
  std::vector<Temporary> temporaries;
  std::vector<Output> outputs;
};

// Gives `kernel`, which has its parameters, the axes and statements that the notation would.
void WriteStatements(const Draft& draft, Kernel& kernel);

}  // namespace ugtune::ug
