#pragma once

#include "ir/kernel/kernel.h"

namespace ugtune {

// The most values that a kernel may have once its temporaries are written out. Making kMostNodes of
// them takes many seconds, so a kernel that a quick count finds to need more gets far fewer: just
// enough for the case that simplification undoes the growth.
int MostExpandedValues(const Kernel& kernel);

}  // namespace ugtune
