#include "tests/support/assembly.h"

#include <map>
#include <sstream>

#include "base/compiler_flags.h"
#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/util.h"

namespace ugtune::test {

std::string RunTool(const std::vector<std::string>& command) {
  const std::optional<CommandResult> result = RunCommand(command);
  if (!result) Fail(ErrorCode::kMissingTool, "there is no {}: run scripts/test", command[0]);
  if (!result->failure.empty())
    Broken("{} failed ({}):\n{}", command[0], result->failure, result->output);
  return result->output;
}

std::vector<std::vector<std::string>> CompilersFor(Features features) {
  const std::string system = Includes(features, kNeon) ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
  std::vector<std::vector<std::string>> compilers = {{system + "-gcc"},
                                                     {"clang-19", "--target=" + system}};
  for (std::vector<std::string>& compiler : compilers) {
    Append(compiler, CompilerFlags(features));
    compiler.emplace_back("-O2");
  }
  return compilers;
}

std::string AssemblyOf(std::vector<std::string> compiler, const std::string& source) {
  const TempFolder folder;
  const std::string file = (folder.path() / "source.c").string();
  WriteFile(file, source);
  Append(compiler, {"-Werror", "-S", file, "-o", "-"});
  return RunTool(compiler);
}

std::vector<std::string> InnerLoopsWith(const std::string& assembly, std::string_view instruction) {
  std::vector<std::string> loops;
  // For each label since the last loop, the lines after it.
  std::map<std::string, std::string> open;
  std::istringstream lines(assembly);
  for (std::string line; std::getline(lines, line);) {
    for (auto& [label, text] : open) text += line + "\n";
    if (line.starts_with(".L")) open[line.substr(0, line.find(':'))];
    const auto loop = open.find(line.substr(line.find_last_of(" \t") + 1));
    if (loop == open.end()) continue;
    if (loop->second.find("\t" + std::string(instruction)) != std::string::npos)
      loops.push_back(loop->second);
    open.clear();
  }
  return loops;
}

}  // namespace ugtune::test
