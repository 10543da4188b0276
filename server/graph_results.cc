// The RPCs that answer for a graph from its parts' entries, and search where those will not do.
#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "server/graph_handlers.h"
#include "server/graph_schedule.h"
#include "server/graph_search.h"
#include "server/searches.h"

namespace ugtune {
namespace {

// Adds its schedule, and its artifact unless the request omits that.
template <typename Request>
v1::Result ResultOf(const Call& call, const CutGraph& graph, const StoredGraph& stored,
                    const Request& request, const Placement& place) {
  v1::Result result = stored.Result();
  if (request.omit_artifact()) {
    std::vector<std::string> texts(graph.parts.size());
    for (int i = 0; i < Count(texts); ++i) {
      if (!IsUsable(stored.entry(i), place.stamp)) continue;
      texts[i] = AskedKernel(call.daemon.spellings, graph.parts[i].kernel)
                     .Answer(*stored.entry(i), true, true)
                     .schedule();
    }
    result.set_schedule(JoinGraphSchedule(graph, texts));
    return result;
  }
  v1::Build build;
  build.set_device(request.device());
  build.set_target(request.target());
  *build.mutable_options() = request.options();
  v1::CompileResponse compiled = CompileGraph(call, graph, build, place);
  result.set_schedule(compiled.schedule());
  *result.mutable_artifact() = std::move(*compiled.mutable_artifact());
  return result;
}

}  // namespace

StoredGraph::StoredGraph(Daemon& daemon, const CutGraph& graph, const Placement& place)
    : daemon_(daemon), graph_(graph), place_(place), entries_(graph.parts.size()) {
  bool holds = daemon.builds.Find(NoteKey(), note_) && note_.parts_size() == Count(entries_);
  for (int i = 0; i < Count(entries_); ++i) {
    Refresh(i);
    // What that search found may have been removed since.
    holds = holds && (entries_[i] || note_.parts(i).state() == v1::ENTRY_STATE_MISSING);
  }
  if (holds) return;
  note_.Clear();
  for (const CutGraph::Part& part : graph.parts) *note_.add_parts() = part.facts;
}

std::string StoredGraph::NoteKey() const {
  return fmt::format("search\n{}\n{}\n{}", graph_.key, place_.identity, place_.options);
}

void StoredGraph::Refresh(int part) {
  entries_[part] = daemon_.Find(graph_.parts[part].facts.key(), place_, false);
}

void StoredGraph::SetDefaultTime(int part, const v1::Timing& timing, double floor_us) {
  v1::Result::Part& facts = *note_.mutable_parts(part);
  *facts.mutable_timing() = *facts.mutable_default_timing() = timing;
  facts.set_floor_us(floor_us);
}

void StoredGraph::NoteSearch(bool sampled) {
  note_ = Result();
  note_.clear_signature();
  note_.set_sampled(sampled);
  daemon_.builds.Put(NoteKey(), note_);
}

v1::EntryState StoredGraph::state() const {
  bool all = true;
  bool any = false;
  for (int i = 0; i < Count(entries_); ++i) {
    const v1::EntryState state = StateOf(entries_[i], place_.stamp);
    if (state == v1::ENTRY_STATE_STALE) return state;
    all &= state == v1::ENTRY_STATE_COMPLETE || graph_.parts[i].facts.count() == 0;
    any |= state != v1::ENTRY_STATE_MISSING;
  }
  if (all || HasEnded()) return v1::ENTRY_STATE_COMPLETE;
  return any ? v1::ENTRY_STATE_PARTIAL : v1::ENTRY_STATE_MISSING;
}

bool StoredGraph::IsHitFor(const v1::TuneRequest& request) const {
  return state() == v1::ENTRY_STATE_COMPLETE && !request.force() &&
         (request.samples().empty() || note_.sampled()) && !Result().noisy();
}

v1::Result StoredGraph::Result() const {
  v1::Result result;
  *result.mutable_signature() = graph_.signature;
  result.set_key(graph_.key);
  result.set_device(place_.identity);
  result.set_cached(true);
  result.set_sampled(note_.sampled());
  const auto add = [](v1::Timing& total, const v1::Timing& one, double count) {
    if (one.median_us() == 0) return;
    total.set_median_us(total.median_us() + count * one.median_us());
    total.set_spread_us(total.spread_us() + count * one.spread_us());
    total.set_samples(total.samples() + one.samples());
    total.set_timer(one.timer());
  };
  for (int i = 0; i < Count(entries_); ++i) {
    const bool usable = IsUsable(entries_[i], place_.stamp);
    v1::Result times = usable ? entries_[i]->result : v1::Result();
    if (const v1::Result::Part& noted = note_.parts(i); !usable && noted.has_default_timing()) {
      *times.mutable_timing() = *times.mutable_default_timing() = noted.default_timing();
      times.set_floor_us(noted.floor_us());
      times.set_noisy(noted.default_timing().noisy());
    }
    const v1::Result::Part& part = *result.add_parts() =
        PartWith(graph_.parts[i], StateOf(entries_[i], place_.stamp), times);
    add(*result.mutable_timing(), part.timing(), part.count());
    add(*result.mutable_default_timing(), part.default_timing(), part.count());
    result.set_floor_us(result.floor_us() + part.count() * part.floor_us());
    result.set_flops(result.flops() + part.count() * part.flops());
    result.set_bytes(result.bytes() + part.count() * part.bytes());
    result.set_noisy(result.noisy() || times.noisy());
  }
  return result;
}

v1::LookupResponse::Answer LookupGraph(const Call& call, const CutGraph& graph,
                                       const v1::LookupRequest& request, const Placement& place) {
  if (!request.omit_artifact()) RequireLaunchable(graph, request.options());
  const StoredGraph stored(call.daemon, graph, place);
  v1::LookupResponse::Answer answer;
  answer.set_key(graph.key);
  answer.set_state(stored.state());
  call.daemon.metrics.CountLookup(answer.state());
  if (answer.state() == v1::ENTRY_STATE_COMPLETE || answer.state() == v1::ENTRY_STATE_PARTIAL)
    *answer.mutable_result() = ResultOf(call, graph, stored, request, place);
  return answer;
}

void TuneGraph(const Call& call, const std::shared_ptr<const CutGraph>& graph,
               const v1::TuneRequest& given, const Placement& place,
               const Stream<v1::TuneResponse>& send) {
  Daemon& daemon = call.daemon;
  v1::TuneRequest request = given;
  request.clear_kernel();
  if (!request.omit_artifact()) RequireLaunchable(*graph, request.options());
  *request.mutable_samples() = CheckedSamples(graph->signature, given.samples());
  std::optional<StoredGraph> stored(std::in_place, daemon, *graph, place);
  daemon.metrics.CountLookup(stored->state());
  v1::TuneResponse response;
  JobResult found;
  if (!stored->IsHitFor(request)) {
    JobSpec spec = SearchSpec(call, request, place, graph->signature.name(), graph->key);
    spec.work = [&daemon, graph, request](const Turn& turn) {
      return RunGraphSearch(daemon, *graph, request, turn);
    };
    const JobQueue::Ticket ticket = daemon.jobs.Submit(std::move(spec));
    if (request.detach()) {
      *response.mutable_job() = ticket.description;
      return send(response);
    }
    found = daemon.jobs.Await(ticket, FollowerOf(call, send));
    found.searched &= !ticket.joined || request.force();
    stored.emplace(daemon, *graph, place);
  }
  v1::Result& result = *response.mutable_result() = ResultOf(call, *graph, *stored, request, place);
  if (found.searched) {
    const v1::Result& search = found.entry->result;
    result.set_cached(false);
    result.set_search_s(search.search_s());
    result.set_ended_by(search.ended_by());
    *result.mutable_trials() = search.trials();
  }
  send(response);
}

}  // namespace ugtune
