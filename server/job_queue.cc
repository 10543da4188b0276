#include "server/job_queue.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <random>

#include "base/error.h"
#include "base/utf8.h"
#include "base/util.h"

namespace ugtune {

struct JobQueue::Job {
  JobSpec spec;
  v1::Job status;
  int64_t round = 0;
  int64_t reports = 1;
  std::atomic<bool> cancelled = false;
  JobResult result;
  ErrorCode failure = ErrorCode::kCancelled;

  bool queued() const { return status.state() == v1::JOB_STATE_QUEUED; }
  bool ended() const { return !queued() && status.state() != v1::JOB_STATE_RUNNING; }
  bool Overlaps(const JobSpec& other) const { return spec.writes && spec.writes == other.writes; }
  JobResult Outcome() const {
    if (status.state() != v1::JOB_STATE_DONE) throw Error(failure, status.error());
    return result;
  }
};

namespace {

constexpr size_t kEndedJobsKept = 100;
// gRPC does not announce that a caller has gone.
constexpr std::chrono::milliseconds kFollowerPoll(50);

}  // namespace

JobQueue::~JobQueue() {
  Stop();
  {
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return live_.empty(); });
    exiting_ = true;
  }
  changed_.notify_all();
  for (auto& [device, lane] : lanes_) lane.thread.join();
}

JobQueue::Ticket JobQueue::Submit(JobSpec spec) {
  const Lock lock(mutex_);
  if (closed_) Fail(ErrorCode::kUnavailable, "the daemon is stopping, and takes no new jobs");
  const bool detaches = spec.description.detached();
  const auto shared = std::ranges::find_if(live_, [&](const auto& job) {
    return job->Overlaps(spec) && !job->cancelled &&
           (!spec.particular || spec.terms == job->spec.terms);
  });
  const bool joins = shared != live_.end();
  const std::shared_ptr<Job> job = joins ? *shared : Enqueue(std::move(spec));
  detaches ? job->status.set_detached(true) : job->status.set_callers(job->status.callers() + 1);
  return {job, joins, job->status};
}

std::shared_ptr<JobQueue::Job> JobQueue::Enqueue(JobSpec spec) {
  auto job = std::make_shared<Job>();
  job->spec = std::move(spec);
  v1::Job& status = job->status = job->spec.description;
  // Random, so that an id from before a restart names no other job.
  status.set_id(fmt::format("{:08x}", std::random_device()()));
  status.set_state(v1::JOB_STATE_QUEUED);
  status.set_device(job->spec.devices.at(0));
  status.mutable_progress()->set_phase("waiting");
  status.mutable_progress()->set_job_id(status.id());
  status.mutable_progress()->set_device(job->spec.writes ? job->spec.writes->device
                                                         : status.device());
  for (const auto& other : live_) {
    if (Intersects(other->spec.devices, job->spec.devices) &&
        (!other->queued() || other->status.client() == status.client()))
      job->round = std::max(job->round, other->round + 1);
  }
  live_.insert(std::ranges::upper_bound(live_, job->round, {}, &Job::round), job);
  StartWhatCan();
  if (std::ranges::count_if(live_, &Job::queued) > most_queued_) {
    std::erase(live_, job);
    Fail(ErrorCode::kExhausted, "the queue is full, with {} jobs waiting: ask again later",
         most_queued_);
  }
  spdlog::info("job {}: {} {} ({:.12}) for {}", status.id(), status.kind(), status.name(),
               status.key(), status.client());
  return job;
}

void JobQueue::StartWhatCan() {
  for (const std::shared_ptr<Job>& job : live_) {
    if (!job->queued()) continue;
    const auto device = std::ranges::find_if(job->spec.devices, [&](const std::string& id) {
      return !lanes_.contains(id) || lanes_[id].job == nullptr;
    });
    if (device == job->spec.devices.end() || std::ranges::any_of(live_, [&](const auto& other) {
          return !other->queued() && other->Overlaps(job->spec);
        }))
      continue;
    job->status.set_state(v1::JOB_STATE_RUNNING);
    job->status.set_device(*device);
    job->status.mutable_progress()->set_phase("preparing");
    ++job->reports;
    Lane& lane = lanes_[*device];
    lane.job = job;
    if (!lane.thread.joinable()) lane.thread = std::thread([this, &lane] { Serve(lane); });
  }
  changed_.notify_all();
}

void JobQueue::Serve(Lane& lane) {
  Lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return lane.job != nullptr || exiting_; });
    if (exiting_) return;
    Run(lane.job, lock);
    lane.job = nullptr;
    StartWhatCan();
  }
}

void JobQueue::Run(const std::shared_ptr<Job>& job, Lock& lock) {
  const auto report = [&](const v1::Progress& progress) {
    const Lock reporting(mutex_);
    *job->status.mutable_progress() = progress;
    job->status.mutable_progress()->set_job_id(job->status.id());
    ++job->reports;
    changed_.notify_all();
  };
  const Turn turn = {job->status.id(), job->status.device(), [&] { return job->cancelled.load(); },
                     report};
  lock.unlock();
  std::optional<Error> failure;
  try {
    job->result = job->spec.work(turn);
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure = Error(ErrorCode::kInternal, error.what());
  }
  // A search leaves megabytes of freed memory behind.
  malloc_trim(0);
  lock.lock();
  if (!failure) return End(job, v1::JOB_STATE_DONE);
  job->failure = failure->code();
  job->status.set_error(AsUtf8(failure->what()));
  End(job, job->failure == ErrorCode::kCancelled ? v1::JOB_STATE_CANCELLED : v1::JOB_STATE_FAILED);
}

void JobQueue::End(const std::shared_ptr<Job>& job, v1::JobState state) {
  job->status.set_state(state);
  job->spec.work = nullptr;
  ended_.push_back(job);
  if (ended_.size() > kEndedJobsKept) ended_.pop_front();
  std::erase(live_, job);
  spdlog::log(state == v1::JOB_STATE_FAILED ? spdlog::level::err : spdlog::level::info,
              "job {}: {}", job->status.id(),
              state == v1::JOB_STATE_DONE ? "done" : job->status.error());
  on_end_(job->status);
  changed_.notify_all();
}

void JobQueue::Interrupt(const std::shared_ptr<Job>& job) {
  job->cancelled = true;
  if (!job->queued()) return;
  job->status.set_error("cancelled while waiting for the device");
  End(job, v1::JOB_STATE_CANCELLED);
}

bool JobQueue::Follow(const Job& job, const Follower& follower, Lock& lock) {
  int64_t seen = 0;
  while (!job.ended() || seen < job.reports) {
    const std::optional<v1::Progress> news = std::exchange(seen, job.reports) < job.reports
                                                 ? std::optional(job.status.progress())
                                                 : std::nullopt;
    lock.unlock();
    if (news) follower.on_progress(*news);
    const bool gone = follower.gone();
    lock.lock();
    if (gone && !job.cancelled) return job.ended();
    changed_.wait_for(lock, kFollowerPoll, [&] { return job.ended() || seen < job.reports; });
  }
  return true;
}

JobResult JobQueue::Await(const Ticket& ticket, const Follower& follower) {
  Job& job = *ticket.job;
  Lock lock(mutex_);
  const bool ended = Follow(job, follower, lock);
  job.status.set_callers(job.status.callers() - 1);
  if (!ended && (job.status.callers() > 0 || job.status.detached()))
    Fail(ErrorCode::kCancelled, "the call has ended, and job {} runs on", job.status.id());
  if (!ended) Interrupt(ticket.job);
  changed_.wait(lock, [&] { return job.ended(); });
  return job.Outcome();
}

JobResult JobQueue::Watch(const std::string& id, const Follower& follower) {
  Lock lock(mutex_);
  const std::shared_ptr<Job> job = Find(id);
  if (!Follow(*job, follower, lock)) Fail(ErrorCode::kCancelled, "job {} is no longer watched", id);
  return job->Outcome();
}

v1::Job JobQueue::Cancel(const std::string& id) {
  Lock lock(mutex_);
  const std::shared_ptr<Job> job = Find(id);
  Interrupt(job);
  changed_.wait(lock, [&] { return job->ended(); });
  return job->status;
}

std::shared_ptr<JobQueue::Job> JobQueue::Find(const std::string& id) const {
  const auto named = [&](const auto& job) { return job->status.id() == id; };
  if (const auto job = std::ranges::find_if(live_, named); job != live_.end()) return *job;
  if (const auto job = std::ranges::find_if(ended_, named); job != ended_.end()) return *job;
  Fail(ErrorCode::kNotFound, "there is no job `{}`; `ug-tune jobs --all` lists them", id);
}

std::vector<v1::Job> JobQueue::List(bool ended) const {
  const Lock lock(mutex_);
  std::vector<v1::Job> jobs;
  for (size_t i = 0; ended && i < ended_.size(); ++i) jobs.push_back(ended_[i]->status);
  for (const auto& job : live_) jobs.push_back(job->status);
  return jobs;
}

void JobQueue::Close() {
  const Lock lock(mutex_);
  closed_ = true;
}

void JobQueue::Stop() {
  const Lock lock(mutex_);
  closed_ = true;
  for (const std::shared_ptr<Job>& job : std::vector(live_)) Interrupt(job);
}

}  // namespace ugtune
