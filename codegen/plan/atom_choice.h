#pragma once

#include <optional>

#include "codegen/schedule/schedule.h"
#include "codegen/target/atom.h"
#include "codegen/target/target.h"

// Which matrix instruction can compute a nest, and how.
namespace ugtune {

// An atom's layout as plain factors of `dim`.
std::vector<Factor> FactorsOf(const Layout& layout, const Dim& dim);

// Which factor of the products in `sum` is A, leaving out the columns, if the other leaves out the
// rows, and the mask of its void terms leaves out one of the two.
std::optional<int> RowFactorOf(const Stage& sum, const Dim& rows, const Dim& columns);

// The atoms that can compute every reduction among `stages`, fastest first. Each must sum products
// of two values that the atom's format holds.
std::vector<const Atom*> AtomsFor(const Program& program, const std::vector<int>& stages,
                                  const Target& target);
// The first of those, or null.
const Atom* AtomFor(const Program& program, const std::vector<int>& stages, const Target& target);

// The one of AMX's that takes their factors best, with these rows and columns. Null if none.
const Atom* TilesFor(const Program& program, const std::vector<int>& stages, const Target& target,
                     const Dim& rows, const Dim& columns);

}  // namespace ugtune
