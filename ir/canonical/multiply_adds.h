#pragma once

#include <optional>
#include <unordered_set>

#include "ir/expr/builder.h"
#include "ir/kernel/kernel.h"

namespace ugtune {

// Chooses the products that fuse into a sum, and so are never rounded.
//
// Every read of a temporary must give the same bits, and writing a temporary out must not change
// the key. So the choice is made for each *form*: an expression with its temporaries written out
// and its indices forgotten. A form fuses wherever it is used, or nowhere.
class MultiplyAdds {
 public:
  explicit MultiplyAdds(const Kernel& kernel);

  // Equal for any two expressions that could be one temporary's.
  uint64_t FormOf(Expr node) { return Describe(node).identity; }
  bool IsLiteral(Expr node) { return Describe(node).literal != nullptr; }
  // `node` is a product, or reads one.
  bool Fuses(Expr node);

 private:
  struct Summary {
    uint64_t identity = 0;
    uint64_t shape = 0;      // As `identity`, but blind to which buffer is which.
    Expr literal = nullptr;  // What it comes to, if it is made of literals.
    bool from_data = false;  // No choice of indices makes it a constant.
    bool product = false;
  };

  const Summary& Describe(Expr node);
  Summary DescribeAnew(Expr node);

  const Kernel& kernel_;
  Builder literals_;
  std::vector<std::optional<Summary>> forms_;  // By serial.
  std::unordered_set<uint64_t> rounded_;
};

}  // namespace ugtune
