#pragma once

#include <vector>

#include "ir/kernel/kernel.h"

// Which elements of its output a statement writes. All that is proven here holds at every size.
namespace ugtune {

// True if index `dim` is a sum of its axes, each times a constant or a size, and an offset.
bool IsAffine(const Kernel& kernel, const Statement& statement, int dim);

// What Statement::written must be, given the rest. Unless it scatters, its indices must be affine
// and in range. With run-time sizes, this is at their upper bounds.
Strided ElementsWritten(const Kernel& kernel, const Statement& statement);

// True only if no two of its points give one element. It must not scatter.
bool WritesOnce(const Kernel& kernel, const Statement& statement);

// True only if two statements of one output share no element.
bool WriteApart(const Kernel& kernel, const Statement& a, const Statement& b);

// Kernel::WritesAllOf for each parameter, in one pass. False for one that is no output.
std::vector<bool> WhollyWritten(const Kernel& kernel);

// Where `+=` goes to an output that is no input, makes plain statements write all of that output
// first, with 0 where they gave nothing. Every Kernel must have been through this.
void StartAddedOutputsAtZero(Kernel& kernel);

}  // namespace ugtune
