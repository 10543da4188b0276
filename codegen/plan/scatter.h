#pragma once

#include <vector>

#include "codegen/schedule/schedule.h"

// What holds for a store at indices from data, whatever its schedule.
namespace ugtune {

// Those of `axes` in which two terms for one element are sure to agree, given that they agree in
// the stage's other axes. Terms that differ in one of them cannot collide.
Dim DistinctAxes(const Stage& stage, const Dim& axes);

// True if its terms may reach an element in any order, though that order varies between runs.
bool MayGoInAnyOrder(const Program& program, const Store& store);

// The axis that is the whole index of this dimension, if there is one.
Dim AxisOfDimension(const Store& store, int dimension);

// The most elements that the target has in its dimensions from `first` on.
int64_t ElementsFrom(const Program& program, const Store& store, int first);

// The longest dimension in which terms that may collide differ, by which owners share the target.
int OwnedDimension(const Program& program, const Stage& stage);

}  // namespace ugtune
