#pragma once

#include <memory>
#include <vector>

#include "codegen/export.h"
#include "ir/message/samples.h"
#include "server/build.h"
#include "server/cut_graph.h"
#include "server/handlers.h"

// What the RPCs do with a graph: the same as with any kernel, for each of its parts.
namespace ugtune {

// graph_builds.cc
// Null if the kernel is to be taken whole: it is small, its caller cannot launch a graph, or the
// cache or the caller has a schedule for the whole.
std::shared_ptr<const CutGraph> GraphFor(Daemon& daemon, const v1::Kernel& kernel,
                                         const v1::Options& options, const Placement& place,
                                         const v1::ScheduleChoice& choice = {});
void RequireLaunchable(const CutGraph& graph, const v1::Options& options);
// One for each part. `whole` need not have its kernel.
std::vector<v1::Build> PartBuilds(const CutGraph& graph, const v1::Build& whole,
                                  const Placement& place);
// Those of `samples` that are for the part's inputs, under its names.
SampleMessages PartSamples(const CutGraph::Part& part, const SampleMessages& samples);
// What a part's entry says of it.
v1::Result::Part PartWith(const CutGraph::Part& part, v1::EntryState state,
                          const v1::Result& stored);

v1::CompileResponse CompileGraph(const Call& call, const CutGraph& graph, const v1::Build& build,
                                 const Placement& place);
v1::ShowResponse ShowGraph(const Call& call, const CutGraph& graph, const v1::ShowRequest& request,
                           const Placement& place);
ExportedCode ExportedGraph(const Call& call, const Kernel& whole, const CutGraph& graph,
                           const v1::Build& build, const Placement& place);
void CheckGraph(const Call& call, const CutGraph& graph, const v1::CheckRequest& given,
                const Placement& place, const Stream<v1::CheckResponse>& send);

// graph_results.cc
v1::LookupResponse::Answer LookupGraph(const Call& call, const CutGraph& graph,
                                       const v1::LookupRequest& request, const Placement& place);
void TuneGraph(const Call& call, const std::shared_ptr<const CutGraph>& graph,
               const v1::TuneRequest& given, const Placement& place,
               const Stream<v1::TuneResponse>& send);

}  // namespace ugtune
