#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/plan/plan.h"
#include "ugtune/v1/artifact.pb.h"

// The statements of exported functions. They use the variables arg0, arg1, size0, `workspace` and
// `kept`, and on a GPU `stream` and `error`.
namespace ugtune {

std::string InC(const Formula& formula);
// A field of an artifact, whose formula is empty unless it replaces the plain value.
std::string InC(const v1::Formula& formula, uint64_t plain);
std::string TypeOf(const Param& param);

// Runs the setup launches, or else the others. `workspace` is what follows the kept bytes.
std::string Calls(const v1::Artifact& artifact, const Target& target, bool setup = false);

// That the run-time sizes are in these ranges, where that does not follow from those `known`.
std::string InRanges(const std::vector<Size>& sizes, const std::vector<Size>* known);
// Runs the statements of the first piece that holds the sizes.
std::string Dispatching(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::vector<std::string>& statements);

}  // namespace ugtune
