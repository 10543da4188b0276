#pragma once

#include <string>
#include <string_view>

#include "ugtune/v1/saved.pb.h"

// The file that holds a built kernel. docs/saving.md has its format.
namespace ugtune {

// A build, in the form that a winner has. It has no key or times.
v1::Result ResultOf(const v1::CompileResponse& compiled);

std::string PrintSavedKernel(v1::SavedKernel saved);
// Refuses what is damaged, cut short or from a newer release. Errors start with `name`.
v1::SavedKernel ParseSavedKernel(std::string_view bytes, const std::string& name);

// A reader of `path` sees the earlier file or the whole of this one.
void WriteSavedKernel(const std::string& path, v1::SavedKernel saved);

// By its suffix or its first bytes.
bool IsSavedKernel(const std::string& path);

}  // namespace ugtune
