#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "base/files.h"
#include "base/process.h"
#include "worker/worker.pb.h"

namespace ugtune {

// The worker died, or was killed at its deadline.
struct WorkerLost : std::runtime_error {
  using runtime_error::runtime_error;
  bool timed_out = false;
  bool killed = false;    // By another process, or for lack of memory.
  double contention = 0;  // Up to its deadline, as ContentionMeter gives it.
};

// A ug-tune-worker process. Compilers, drivers and generated code run there, never in the daemon.
// It dies with this object, with all that it started, and its temporary files go too.
class Worker {
 public:
  // Its program lies in that folder.
  explicit Worker(const std::filesystem::path& programs = ProgramFolder());
  ~Worker();

  // Throws the task's own Error, or WorkerLost; or, once `cancelled` says so, kCancelled.
  // After either of the last two, the worker is gone. The deadline starts anew with each turn.
  worker::Reply Call(const worker::Request& request, double deadline_s,
                     const std::function<bool()>& cancelled = nullptr);
  // False too if it was killed between calls.
  bool alive() const;
  // Which of the last request's artifacts had the last turn, even if that killed the worker.
  std::optional<int> LastToRun() const;

 private:
  std::string Kill();

  TempFolder folder_;
  Descriptor socket_;
  Descriptor turn_file_;
  std::optional<pid_t> process_;
};

// The worker's end of the socket.
constexpr int kWorkerSocket = 3;

// In the worker: this artifact of the request is about to run. The daemon is not woken.
// A `deadline_s` takes the place of the call's, for this turn.
void AnnounceTurn(int artifact, double deadline_s = 0);

// One length-prefixed message. False if the other side has gone.
bool SendMessage(int socket, const google::protobuf::MessageLite& message);
bool ReceiveMessage(int socket, google::protobuf::MessageLite& message);

}  // namespace ugtune
