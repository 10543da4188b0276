#include "device/worker/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/contention.h"
#include "base/error.h"
#include "base/frames.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr int kTurnFile = kWorkerSocket + 1;

struct AnnouncedTurn {
  int artifact = -1;
  unsigned serial = 0;
  double deadline_s = 0;
};

void WriteTurn(int file, AnnouncedTurn turn) {
  if (pwrite(file, &turn, sizeof(turn), 0) < 0)
    Broken("cannot write to a file in memory: {}", std::strerror(errno));
}

AnnouncedTurn ReadTurn(int file) {
  AnnouncedTurn turn;
  return pread(file, &turn, sizeof(turn), 0) < 0 ? AnnouncedTurn() : turn;
}

}  // namespace

bool SendMessage(int socket, const google::protobuf::MessageLite& message) {
  return SendFrame(socket, message.SerializeAsString());
}

bool ReceiveMessage(int socket, google::protobuf::MessageLite& message) {
  const std::optional<std::string> bytes = ReceiveFrame(socket);
  return bytes && message.ParseFromString(*bytes);
}

void AnnounceTurn(int artifact, double deadline_s) {
  static unsigned turns = 0;
  WriteTurn(kTurnFile, {artifact, ++turns, deadline_s});
}

Worker::Worker(const std::filesystem::path& programs) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    Broken("cannot open a socket pair: {}", std::strerror(errno));
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  // Above the numbers that the worker's own descriptors get.
  turn_file_ = Descriptor(
      fcntl(Descriptor(memfd_create("turn", MFD_CLOEXEC)).get(), F_DUPFD_CLOEXEC, kTurnFile + 1));
  if (turn_file_.get() < 0) Broken("cannot create a file in memory: {}", std::strerror(errno));
  const std::string program = programs / "ug-tune-worker";
  process_ =
      Spawn({program},
            {.descriptors = {{2, 2}, {kWorkerSocket, theirs.get()}, {kTurnFile, turn_file_.get()}},
             .environment = {{"TMPDIR", folder_.path()}},
             .new_session = true});
  if (!process_)
    Fail(ErrorCode::kMissingTool, "{} is missing; it must lie beside ug-tuned", program);
}

Worker::~Worker() { Kill(); }

bool Worker::alive() const {
  pollfd hang_up = {.fd = socket_.get(), .events = POLLRDHUP};
  return process_ && poll(&hang_up, 1, 0) == 0;
}

std::optional<int> Worker::LastToRun() const {
  const int artifact = ReadTurn(turn_file_.get()).artifact;
  return artifact < 0 ? std::nullopt : std::optional(artifact);
}

std::string Worker::Kill() {
  if (!process_) return "";
  const pid_t process = *process_;
  process_.reset();
  kill(-process, SIGKILL);
  return WaitFor(process);
}

worker::Reply Worker::Call(const worker::Request& request, double deadline_s,
                           const std::function<bool()>& cancelled) {
  WriteTurn(turn_file_.get(), {});
  unsigned turn = 0;
  Stopwatch clock;
  pollfd wait = {.fd = socket_.get(), .events = POLLIN};
  std::optional<ContentionMeter> meter;  // Most calls are over before they need one.
  const bool sent = SendMessage(socket_.get(), request);
  while (sent && poll(&wait, 1, kPollMilliseconds) <= 0) {
    if (cancelled && cancelled()) {
      Kill();
      Fail(ErrorCode::kCancelled, "cancelled");
    }
    if (!meter && process_) meter.emplace(*process_);
    const AnnouncedTurn now = ReadTurn(turn_file_.get());
    if (std::exchange(turn, now.serial) != now.serial) clock = {};
    if (const double limit_s = now.deadline_s > 0 ? now.deadline_s : deadline_s;
        clock.Seconds() > limit_s) {
      WorkerLost lost(fmt::format("it did not finish within {:.3g} s", limit_s));
      lost.timed_out = true;
      lost.contention = meter ? meter->Share() : 0;
      Kill();
      throw WorkerLost(lost);
    }
  }
  worker::Reply reply;
  if (!sent || !ReceiveMessage(socket_.get(), reply)) {
    const std::string end = Kill();
    WorkerLost lost("its worker process died: " + end);
    lost.killed = std::ranges::any_of(std::array{SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGXCPU},
                                      [&](int signal) { return end == strsignal(signal); });
    throw WorkerLost(lost);
  }
  if (!reply.error().empty())
    throw Error(static_cast<ErrorCode>(reply.error_code()), reply.error());
  return reply;
}

}  // namespace ugtune
