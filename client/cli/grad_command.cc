#include <fmt/core.h>

#include <map>
#include <set>
#include <sstream>

#include "client/cli/report.h"
#include "client/cli/requests.h"

namespace ugtune {

int GradCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  std::string texts;
  for (const ChosenKernel& chosen : ChooseKernels(daemon, flags)) {
    v1::DifferentiateRequest request;
    *request.mutable_kernel() = chosen.kernel;
    request.mutable_wanted()->Add(flags.wanted.begin(), flags.wanted.end());
    request.mutable_given()->Add(flags.given.begin(), flags.given.end());
    request.set_save(flags.saves);
    const v1::DifferentiateResponse response = daemon.Differentiate(request);
    if (!flags.json) {
      texts += response.forward() + response.backward();
      continue;
    }
    const auto& names = response.gradients();
    PrintJson({{"name", chosen.signature.name()},
               {"backward", response.backward()},
               {"forward", response.forward()},
               {"saved", std::vector(response.saved().begin(), response.saved().end())},
               {"gradients", std::map<std::string, std::string>(names.begin(), names.end())}});
  }
  // Each text declares the sizes that it uses, and a file may do so only once.
  std::set<std::string> sizes;
  std::istringstream lines(texts);
  bool after_kernel = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("size ") && !sizes.insert(line).second) continue;
    fmt::print("{}{}\n", after_kernel ? "\n" : "", line);
    after_kernel = line == "}";
  }
  return 0;
}

}  // namespace ugtune
