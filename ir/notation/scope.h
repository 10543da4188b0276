#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>
#include <vector>

#include "ir/expr/formula.h"
#include "ir/notation/syntax.h"

namespace ugtune {

bool IsReservedWord(std::string_view name);
void RefuseReservedWord(const Token& name);
[[noreturn]] void RefuseAsType(const Token& name);

// The notation's one namespace, and the expressions of sizes over it.
class Scope {
 public:
  struct Symbol {
    enum class Kind { kSize, kParam, kAxis, kTemporary };
    Kind kind = Kind::kSize;
    int position = 0;  // In the kernel's list of that kind, or the scope's own of sizes.
  };

  // Each refuses a name that is reserved or taken.
  void Declare(const Token& name, Symbol symbol);
  void DeclareSize(const Token& name, Formula value);
  void DeclareSize(const Token& name, Size run_time);
  const Symbol* Find(std::string_view name) const;
  // Refuses a name that is not declared.
  const Symbol& Get(const Token& name) const;

  // Those that the formulas count.
  const std::vector<Size>& run_time_sizes() const { return run_time_sizes_; }
  // Drops the run-time sizes that the kernel does not use.
  void KeepSizesOf(const syntax::KernelText& kernel);

  Formula SizeNamed(const Token& name) const;
  Formula EvaluateSize(const syntax::Tree& tree) const;

 private:
  Formula Combine(const Token& token, Op op, Formula a, Formula b) const;
  void MarkSizesIn(const syntax::Tree& tree, std::vector<bool>& used) const;

  absl::flat_hash_map<std::string_view, Symbol> symbols_;
  std::vector<std::optional<Formula>> sizes_;  // Nothing for one that was dropped.
  std::vector<Size> run_time_sizes_;
};

}  // namespace ugtune
