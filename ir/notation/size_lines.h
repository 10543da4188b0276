#pragma once

#include "ir/notation/notation.h"
#include "ir/notation/scope.h"

namespace ugtune {

// Declares one size, as its line says or as `options` overrides it.
void ReadSizeLine(const syntax::Binding& line, const NotationOptions& options, Scope& scope);

// Refuses an override of a size that the file lacks.
void RequireGivenSizes(const NotationOptions& options, const Scope& scope);

}  // namespace ugtune
