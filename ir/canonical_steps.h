#pragma once

#include "ir/program.h"

// The steps of Canonicalize, in order. Until OrderStages, a stage may read a later one.
namespace ugtune {

// Inlines temporaries, makes each reduction a stage, flattens loads, and moves arithmetic to the
// compute types. Parameters keep the caller's positions.
Program LiftStages(const Kernel& kernel);

// Makes a temporary of each costly value that several stages compute, so that a schedule can keep
// it instead of computing it again.
void ShareCostlyValues(Program& program);

// Drops dead stages, and puts the rest in dependency order, with each reduction as close to its
// user as can be, so that the two can share a loop nest.
void OrderStages(Program& program);

// Redirects to a snapshot those loads of an in-place buffer that could see an updated element.
void SnapshotInPlaceReads(Program& program);

// Joins two axes wherever every access is contiguous over them.
void MergeAxes(Program& program);

}  // namespace ugtune
