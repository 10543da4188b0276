// Prints what each kernel of some files comes to, so that `diff` can show that a change to the code
// changed nothing: its key, and for each target its schedules, their estimates and their source.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/files.h"
#include "base/sha256.h"
#include "codegen/lower.h"
#include "ir/notation/notation.h"
#include "search/model/estimate.h"
#include "search/space/space.h"

namespace ugtune {
namespace {

std::vector<Target> Targets() {
  std::vector<Target> targets;
  for (const char* name : {"avx2", "avx512bf16", "sm_75", "sm_80", "sm_90", "sm_90a", "gfx90a"}) {
    Target& target = targets.emplace_back(Target::Named(name));
    target.tf32 = target.name == "sm_80";
    if (!target.gpu) target.cores = target.Has(kAvx512) ? 16 : 2;
  }
  return targets;
}

void Print(const Kernel& kernel, int random_schedules, bool with_source) {
  const Program program = Canonicalize(kernel);
  fmt::print("{} key {}\n", kernel.name, program.key);
  // Schedule files may name these.
  const Program as_written = Canonicalize(kernel, Form::kAsWritten);
  std::vector<std::string> stages;
  for (const Stage& stage : as_written.stages)
    stages.push_back(fmt::format("{}[{}]", stage.name, DimName(as_written, stage.axes)));
  fmt::print("{} as written {}\n", kernel.name, fmt::join(stages, " "));
  for (const Target& target : Targets()) {
    for (int seed = 0; seed <= random_schedules; ++seed) {
      const Candidate candidate =
          seed == 0 ? DefaultCandidate(program, target) : RandomCandidate(program, target, seed);
      const std::string label = fmt::format("{} {} {}", kernel.name, target.name, seed);
      std::string schedule = PrintSchedule(program, candidate.schedule);
      std::ranges::replace(schedule, '\n', ';');
      std::string knobs;
      for (const Knob& knob : candidate.knobs)
        knobs += fmt::format(" {}={}/{}", knob.name, knob.value, fmt::join(knob.options, ","));
      const Plan plan = MakePlan(program, candidate.schedule, target);
      const Estimate estimate = EstimateCost(plan, {});
      fmt::print("{0} schedule {1}\n{0} knobs{2}\n{0} estimate {3:g} {4:g} {5:g}\n", label,
                 schedule, knobs, estimate.flops, estimate.operand_bytes, estimate.local_bytes);
      if (with_source) fmt::print("{} source {}\n", label, Sha256(GenerateCode(plan).source()));
    }
  }
}

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) try {
  CLI::App app("Prints the keys, schedules and source hashes of the kernels in some .ug files");
  std::vector<std::string> files;
  int random_schedules = 0;
  bool with_source = false;
  app.add_option("files", files)->required();
  app.add_option("--schedules", random_schedules, "Random ones, beside each default");
  app.add_flag("--source", with_source, "Generate the code too");
  CLI11_PARSE(app, argc, argv);
  for (const std::string& file : files) {
    for (const ugtune::Kernel& kernel : ugtune::ParseNotation(ugtune::ReadFile(file)))
      ugtune::Print(kernel, random_schedules, with_source);
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
