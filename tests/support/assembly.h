#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/instruction_sets.h"

// What C compilers make of generated code, for CPUs that need not be here.
namespace ugtune::test {

// Runs a compiler or the like, and gives its output. Throws if it is missing or fails.
std::string RunTool(const std::vector<std::string>& command);

// Debian's compilers for the architecture that has these features: gcc, and then clang.
std::vector<std::vector<std::string>> CompilersFor(Features features);

std::string AssemblyOf(std::vector<std::string> compiler, const std::string& source);

// The text of each loop that holds no other, and has an instruction whose name starts so.
std::vector<std::string> InnerLoopsWith(const std::string& assembly, std::string_view instruction);

}  // namespace ugtune::test
