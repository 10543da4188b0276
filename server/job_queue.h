#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "db/cache.h"

namespace ugtune {

// What a job's work gets when its turn comes.
struct Turn {
  std::string job_id;
  std::string device;
  std::function<bool()> cancelled;
  std::function<void(const v1::Progress&)> report;
};

struct JobResult {
  std::optional<CacheEntry> entry;
  bool searched = false;  // If not, the cache had the entry by the job's turn.
};

struct JobSpec {
  v1::Job description;               // Its kind, name, key and client, and whether it is detached.
  std::vector<std::string> devices;  // Any one of these will do.
  std::optional<EntryId> writes;     // No two jobs that write one entry run at once.
  std::string terms;                 // Whatever else makes requests differ.
  // If not, it joins any job that writes its entry; if so, only one on the same terms.
  bool particular = false;
  std::function<JobResult(const Turn&)> work;
};

// Runs one job on each device at a time. Clients take turns: each has one job in a round, and a
// newcomer joins the next round. Any thread may call it.
class JobQueue {
 public:
  struct Job;
  struct Ticket {
    std::shared_ptr<Job> job;
    bool joined = false;  // Another request started it.
    v1::Job description;  // As it was then.
  };
  struct Follower {
    std::function<bool()> gone;
    std::function<void(const v1::Progress&)> on_progress = [](const v1::Progress&) {};
  };

  JobQueue(int most_queued, std::function<void(const v1::Job&)> on_end)
      : most_queued_(most_queued), on_end_(std::move(on_end)) {}
  ~JobQueue();

  // Unless the spec is detached, Await must follow.
  Ticket Submit(JobSpec spec);
  // Gives the job's result, or throws its error. If its last caller is gone and it is not detached,
  // it is cancelled, and has ended when this throws.
  JobResult Await(const Ticket& ticket, const Follower& follower);
  // The same for an onlooker, whose leaving changes nothing.
  JobResult Watch(const std::string& id, const Follower& follower);
  // Returns when it has ended.
  v1::Job Cancel(const std::string& id);
  std::vector<v1::Job> List(bool ended) const;

  // New jobs are refused from now on.
  void Close();
  // Closes, and cancels every job. The destructor does so too, and waits for them.
  void Stop();

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Lane {
    std::shared_ptr<Job> job;
    std::thread thread;
  };

  // These need the lock.
  std::shared_ptr<Job> Find(const std::string& id) const;
  std::shared_ptr<Job> Enqueue(JobSpec spec);
  void StartWhatCan();
  void Interrupt(const std::shared_ptr<Job>& job);
  void End(const std::shared_ptr<Job>& job, v1::JobState state);
  // False if the follower went before the job ended.
  bool Follow(const Job& job, const Follower& follower, Lock& lock);

  void Serve(Lane& lane);
  void Run(const std::shared_ptr<Job>& job, Lock& lock);

  const int most_queued_;
  const std::function<void(const v1::Job&)> on_end_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Job>> live_;  // By round, and then by arrival.
  std::deque<std::shared_ptr<Job>> ended_;
  std::map<std::string, Lane> lanes_;
  bool closed_ = false;
  bool exiting_ = false;
};

}  // namespace ugtune
