#pragma once

#include <absl/container/flat_hash_map.h>

#include <string_view>

#include "ir/notation/syntax.h"

namespace ugtune {

// The notation's one namespace, and the constant expressions over it.
class Scope {
 public:
  struct Symbol {
    enum class Kind { kSize, kParam, kAxis, kTemporary };
    Kind kind = Kind::kSize;
    int64_t value = 0;  // A size's value, or a position in the kernel's list of that kind.
  };

  // Refuses a name that is reserved or taken.
  void Declare(const Token& name, Symbol symbol);
  const Symbol* Find(std::string_view name) const;
  // Refuses a name that is not declared.
  const Symbol& Get(const Token& name) const;

  int64_t EvaluateSize(const syntax::Tree& tree) const;
  // As a dimension or extent.
  int64_t EvaluateExtent(const syntax::Tree& tree) const;
  // One end of an `in low..high`.
  double EvaluateBound(const syntax::Tree& tree) const;

 private:
  absl::flat_hash_map<std::string_view, Symbol> symbols_;
};

}  // namespace ugtune
