// The RPCs that start and follow searches, or answer from the cache.
#include "base/error.h"
#include "base/sha256.h"
#include "ir/message/samples.h"
#include "server/ceilings.h"
#include "server/graph_handlers.h"
#include "server/handlers.h"
#include "server/search_job.h"
#include "server/searches.h"
#include "server/worker_measurer.h"

namespace ugtune {
namespace {

std::string TermsOf(const v1::TuneRequest& request) {
  std::string terms = fmt::format("{} {} {} {}", request.force(), BudgetSeconds(request),
                                  request.max_trials(), request.seed());
  for (const v1::Sample& sample : request.samples())
    terms += " " + Sha256(sample.SerializeAsString());
  return terms;
}

JobQueue::Ticket SubmitSearch(const Call& call, const v1::TuneRequest& request,
                              const Placement& place, const Program& program, bool only_confirms) {
  RequireRoom(program, place.device);
  JobSpec spec = SearchSpec(call, request, place, program.name, program.key);
  if (only_confirms) spec.terms = "confirm";
  spec.work = [&daemon = call.daemon, request, only_confirms](const Turn& turn) {
    return RunSearch(daemon, request, {.only_confirms = only_confirms}, turn);
  };
  return call.daemon.jobs.Submit(std::move(spec));
}

template <typename Request>
Placement PlaceOf(Daemon& daemon, const Request& request) {
  Placement place = daemon.machine.Place(request.device(), request.options(), request.target());
  RequireRunnable(place);
  if (!request.omit_artifact()) RequireLaunchable(place, request.options());
  return place;
}

}  // namespace

JobSpec SearchSpec(const Call& call, const v1::TuneRequest& request, const Placement& place,
                   const std::string& name, const std::string& key) {
  JobSpec spec = {.devices = call.daemon.machine.Alike(request.device(), place),
                  .writes = EntryId{key, place.identity, place.options},
                  .terms = TermsOf(request),
                  // A detached caller cannot ask again, should the job that it joined only confirm.
                  .particular = request.force() || request.detach() || !request.samples().empty()};
  spec.description.set_kind("tune");
  spec.description.set_name(name);
  spec.description.set_key(key);
  spec.description.set_client(call.client);
  spec.description.set_detached(request.detach());
  return spec;
}

void Tune(const Call& call, const v1::TuneRequest& given, const Stream<v1::TuneResponse>& send) {
  Daemon& daemon = call.daemon;
  v1::TuneRequest request = given;
  const Placement place = PlaceOf(daemon, request);
  const auto graph = GraphFor(daemon, request.kernel(), request.options(), place);
  if (place.on_twins || place.device.backend() == v1::BACKEND_EMULATOR)
    Refuse("the emulator gives no times, so it cannot tune: use it with `check` or `run`");
  if (BudgetSeconds(request) < 0) Refuse("the budget cannot be negative");
  if (graph != nullptr) return TuneGraph(call, graph, request, place, send);
  AskedKernel asked(daemon.spellings, request.kernel());
  if (!request.omit_artifact()) RequireLaunchable(asked.signature(), request.options());
  if (!request.samples().empty())
    *request.mutable_samples() =
        CheckedSamples(asked.signature(), std::move(*request.mutable_samples()));

  JobResult found = {daemon.Find(asked.key(), place, !request.omit_artifact())};
  const v1::EntryState state = StateOf(found.entry, place.stamp);
  daemon.metrics.CountLookup(state);
  v1::TuneResponse response;
  // A job that was joined may have only confirmed a partial entry.
  for (bool done = IsHit(found.entry, place.stamp) && !request.force() &&
                   (request.samples().empty() || found.entry->result.sampled());
       !done; done = found.entry->complete) {
    const JobQueue::Ticket ticket = SubmitSearch(call, request, place, asked.program(), false);
    if (request.detach()) {
      *response.mutable_job() = ticket.description;
      return send(response);
    }
    found = daemon.jobs.Await(ticket, FollowerOf(call, send));
    found.searched &= !ticket.joined || request.force();
  }
  *response.mutable_result() =
      asked.Answer(std::move(*found.entry), !found.searched, request.omit_artifact());
  send(response);
}

std::optional<CacheEntry> CheckedBest(const Call& call, const v1::Build& build,
                                      const PlacedKernel& placed) {
  std::optional<CacheEntry> stored = call.daemon.Find(placed.id.key, placed.place);
  if (!stored || stored->canonical_schedule.empty()) return std::nullopt;
  if (StateOf(stored, placed.place.stamp) != v1::ENTRY_STATE_STALE) return stored;
  if (!call.may_tune) return std::nullopt;
  v1::TuneRequest request;
  *request.mutable_kernel() = build.kernel();
  request.set_device(placed.place.device.id());
  request.set_target(build.target());
  *request.mutable_options() = build.options();
  const JobQueue::Ticket ticket = SubmitSearch(call, request, placed.place, placed.program, true);
  return call.daemon.jobs.Await(ticket, {call.cancelled}).entry;
}

v1::LookupResponse Lookup(const Call& call, const v1::LookupRequest& request) {
  Daemon& daemon = call.daemon;
  const Placement place = PlaceOf(daemon, request);
  v1::LookupResponse response;
  for (const v1::Kernel& kernel : request.kernels()) {
    if (const auto graph = GraphFor(daemon, kernel, request.options(), place)) {
      *response.add_answers() = LookupGraph(call, *graph, request, place);
      continue;
    }
    AskedKernel asked(daemon.spellings, kernel);
    if (!request.omit_artifact()) RequireLaunchable(asked.signature(), request.options());
    std::optional<CacheEntry> entry = daemon.Find(asked.key(), place, !request.omit_artifact());
    v1::LookupResponse::Answer& answer = *response.add_answers();
    answer.set_key(asked.key());
    answer.set_state(StateOf(entry, place.stamp));
    daemon.metrics.CountLookup(answer.state());
    if (entry && answer.state() != v1::ENTRY_STATE_STALE)
      *answer.mutable_result() = asked.Answer(std::move(*entry), true, request.omit_artifact());
  }
  return response;
}

v1::ListDevicesResponse ListDevices(const Call& call, const v1::ListDevicesRequest& request) {
  Machine& machine = call.daemon.machine;
  v1::ListDevicesResponse response = machine.Devices();
  v1::Options options;
  *options.mutable_launchable_targets() = request.launchable_targets();
  for (v1::Device& device : *response.mutable_devices()) {
    const Placement place = machine.Place(device.id(), options);
    device.set_target(place.target.name);
    if (auto ceilings = call.daemon.cache.FindCeilings(place.identity))
      *device.mutable_ceilings() = *ceilings;
  }
  return response;
}

v1::CalibrateResponse Calibrate(const Call& call, const v1::CalibrateRequest& request) {
  const Placement place =
      call.daemon.machine.Place(request.device(), request.options(), request.target());
  RequireRunnable(place);
  if (place.on_twins || place.device.backend() == v1::BACKEND_EMULATOR)
    Refuse("the emulator gives no times, so it has no ceilings");
  v1::CalibrateResponse response;
  // Nothing can join or detach this job, so it ends before the call does.
  JobSpec spec = {.devices = {place.device.id()}, .work = [&](const Turn& turn) {
                    response = MeasureCeilings(call.daemon, place, turn.cancelled);
                    return JobResult();
                  }};
  spec.description.set_kind("calibrate");
  spec.description.set_name("ceilings");
  spec.description.set_client(call.client);
  call.daemon.jobs.Await(call.daemon.jobs.Submit(std::move(spec)), {call.cancelled});
  return response;
}

v1::ListJobsResponse ListJobs(const Call& call, const v1::ListJobsRequest& request) {
  v1::ListJobsResponse response;
  for (const v1::Job& job : call.daemon.jobs.List(request.ended())) *response.add_jobs() = job;
  return response;
}

void WatchJob(const Call& call, const v1::WatchJobRequest& request,
              const Stream<v1::WatchJobResponse>& send) {
  const JobResult found = call.daemon.jobs.Watch(request.id(), FollowerOf(call, send));
  if (!found.entry) return;
  v1::WatchJobResponse response;
  *response.mutable_result() = !found.entry->result.parts().empty()
                                   ? found.entry->result
                                   : AskedKernel(call.daemon.spellings, found.entry->kernel)
                                         .Answer(*found.entry, !found.searched, true);
  send(response);
}

v1::CancelJobResponse CancelJob(const Call& call, const v1::CancelJobRequest& request) {
  v1::CancelJobResponse response;
  *response.mutable_job() = call.daemon.jobs.Cancel(request.id());
  return response;
}

}  // namespace ugtune
