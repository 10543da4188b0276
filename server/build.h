#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/plan/plan.h"
#include "search/strategy/measurer.h"
#include "server/handlers.h"

// From a request's kernel and choice of schedule to plans and code. The kernel is no graph.
namespace ugtune {

std::vector<Plan> PlansOf(const std::vector<Piece>& pieces, const Target& target);
v1::Artifact CodeOf(const Program& whole, const std::vector<Piece>& pieces,
                    const std::vector<Plan>& plans);
// That of the piece which serves the typical sizes.
const Plan& TypicalPlan(const Program& whole, const std::vector<Plan>& plans);

// True for what `cache export` writes.
bool IsCacheText(const v1::ScheduleChoice& choice);
// The canonical schedule for this very device if there is one, else for another with its target,
// else likewise for the older target.
std::optional<std::string> NearestSchedule(const std::vector<ImportedEntry>& entries,
                                           const std::string& key, const Placement& place);
// With no choice, the default. `program` may become the kernel as written.
std::vector<Piece> Chosen(const PlacedKernel& placed, const v1::ScheduleChoice& choice,
                          Program& program);

// A kernel with its schedule chosen.
struct Build : PlacedKernel {
  Build(const Call& call, const v1::Build& request);

  // What `view` gives for each piece, after its `when` line. `start` makes that a comment.
  std::string OfEachPiece(std::string_view start,
                          const std::function<std::string(const Plan&)>& view) const;

  std::vector<Piece> pieces;
  std::vector<Plan> plans;
};

// Waits for room among the calls that compile. The caller holds it until its compiles are done.
std::shared_ptr<void> AdmitToCompile(const Call& call);

struct Compiled {
  // Its signature, schedule and artifact, in the caller's terms. The rest is set if it is stored.
  v1::Result result;
  v1::EntryState state = v1::ENTRY_STATE_MISSING;
};
// All are for `place`. Those that neither the cache nor the kept defaults have are compiled side by
// side.
std::vector<Compiled> CompileAll(const Call& call, const Placement& place,
                                 std::vector<v1::Build> builds);

// All but its label and schedule.
v1::CheckResponse VerdictOn(const v1::Artifact& artifact, const Measurement& checked,
                            const Placement& place);
std::string LabelOf(const v1::ScheduleChoice& choice);

// For VIEW_ESTIMATE.
void AddFigure(v1::ShowResponse& response, const std::string& name, std::optional<double> value);

}  // namespace ugtune
