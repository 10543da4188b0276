#pragma once

#include "ir/canonical/program.h"

// The steps of Canonicalize. Until OrderStages, an output may read a later stage; a temporary never
// does. A step that gives a bool says whether it changed anything.
namespace ugtune {

// Inlines temporaries, makes each reduction a stage, flattens loads, and moves arithmetic to the
// compute types. Parameters keep the caller's positions.
Program LiftStages(const Kernel& kernel, Form form);

// Gives a flat buffer the dimensions that its scatters imply, as `y[ids[t] * 64 + c]` does rows
// of 64. A schedule learns from those which terms cannot meet.
void FindScatteredRows(Program& program);

// The axes along which a temporary can vary.
std::vector<int> AxesInUse(const Stage& stage);

// Builds the program afresh, with outputs, operands and axes in an order that follows from what
// they are and not from how they were written. Reductions that differ only in axes become one.
void Relabel(Program& program);

// Joins two axes wherever every access is contiguous over them.
bool MergeAxes(Program& program);
// Cuts an axis in two where that removes a `/` or a `%`.
bool SplitAxes(Program& program);
// Removes the `/`, `%` and tests that ranges, or the masks around them, decide.
bool SimplifyIndices(Program& program);
// Folds a reduction of a reduction into one, counts where a sum only counts, ends an axis where its
// mask does, and drops the axes that a result does not depend on.
bool SimplifyReductions(Program& program);

// The five above, until they change nothing.
void Simplify(Program& program);

// Divides by multiplying, where one divisor serves many points.
void ChooseReciprocals(Program& program);

// Makes a temporary of each costly value that several stages compute, so that a schedule can keep
// it instead of computing it again.
void ShareCostlyValues(Program& program);

// Drops dead stages, and puts the rest in dependency order, with each reduction as close to its
// user as can be, so that the two can share a loop nest.
void OrderStages(Program& program);

// Redirects to a snapshot those loads of an in-place buffer that could see an updated element.
void SnapshotInPlaceReads(Program& program);

// Everything that a result can depend on, and no name, as bytes.
std::string Describe(const Program& program);

}  // namespace ugtune
