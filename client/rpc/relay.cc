#include "client/rpc/relay.h"

#include <grpc/grpc.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/fork.h"
#include "base/frames.h"
#include "base/process.h"

namespace ugtune {
namespace {

// The caller sends the endpoint's fields, the request's type, and the request. Each frame that
// comes back starts with one of these. A failure goes on with a byte for its code, and its message.
constexpr char kRelayedResponse = 'r';
constexpr char kRelayedFailure = 'f';
constexpr char kRelayedSuccess = 's';

constexpr std::array kRelayedFields = {&Endpoint::server, &Endpoint::token, &Endpoint::tls_ca,
                                       &Endpoint::tls_cert, &Endpoint::tls_key};

std::string FrameFromCaller() {
  const std::optional<std::string> frame = ReceiveFrame(STDIN_FILENO);
  if (!frame) _exit(1);
  return *frame;
}

void RespondToCaller(const google::protobuf::Message& response) {
  SendFrame(STDIN_FILENO, kRelayedResponse + response.SerializeAsString());
}

template <typename Response>
void ForwardProgress(const v1::Progress& progress) {
  Response event;
  *event.mutable_progress() = progress;
  RespondToCaller(event);
}

// These are the calls that the library makes.
void MakeRelayedCall(Connection& daemon, const std::string& type, const std::string& bytes) {
  const auto is = [&](google::protobuf::Message& request) {
    return type == request.GetDescriptor()->name() && request.ParseFromString(bytes);
  };
  if (v1::LookupRequest request; is(request)) return RespondToCaller(daemon.Lookup(request));
  if (v1::CompileRequest request; is(request)) return RespondToCaller(daemon.Compile(request));
  if (v1::DifferentiateRequest request; is(request))
    return RespondToCaller(daemon.Differentiate(request));
  if (v1::TuneRequest request; is(request))
    return RespondToCaller(daemon.Tune(request, ForwardProgress<v1::TuneResponse>));
  if (v1::WatchJobRequest request; is(request))
    return RespondToCaller(daemon.WatchJob(request.id(), ForwardProgress<v1::WatchJobResponse>));
  Broken("a forked child cannot send a {}: do it before the fork", type);
}

}  // namespace

bool GrpcIsInherited() {
  static std::atomic<int> users_depth = -1;
  // The host may have used the same gRPC library itself.
  if (int unknown = -1; users_depth == unknown) {
    users_depth.compare_exchange_strong(
        unknown, ForkedWithoutExec() && grpc_is_initialized() != 0 ? INT_MAX : ForkDepth());
  }
  return users_depth != ForkDepth();
}

void Relay(const Endpoint& endpoint, const google::protobuf::Message& request,
           const std::function<void(const std::string&)>& on_response,
           const std::stop_token& stop) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    Broken("cannot open a socket pair: {}", std::strerror(errno));
  const Descriptor ours(ends[0]);
  const std::string program = endpoint.programs / "ug-tune";
  std::optional<pid_t> process;
  {
    const Descriptor theirs(ends[1]);
    // In a session of its own, so that Ctrl-C is the caller's to handle.
    process = Spawn({program, std::string(kRelayFlag)},
                    {.descriptors = {{STDIN_FILENO, theirs.get()}}, .new_session = true});
  }
  if (!process) {
    Fail(ErrorCode::kMissingTool,
         "a forked child reaches the daemon through {}, which is missing: install it there, or "
         "make this call before the fork",
         program);
  }
  const auto hang_up = [&] { shutdown(ours.get(), SHUT_RDWR); };
  const std::shared_ptr<void> reaper(nullptr, [&](void*) {
    hang_up();
    WaitFor(*process);
  });
  const std::stop_callback cancel(stop, hang_up);

  for (const auto field : kRelayedFields) SendFrame(ours.get(), endpoint.*field);
  SendFrame(ours.get(), request.GetDescriptor()->name());
  SendFrame(ours.get(), request.SerializeAsString());
  while (const std::optional<std::string> frame = ReceiveFrame(ours.get())) {
    if (frame->starts_with(kRelayedSuccess)) return;
    if (frame->starts_with(kRelayedFailure))
      throw Error(static_cast<ErrorCode>(frame->at(1)), frame->substr(2));
    on_response(frame->substr(1));
  }
  if (stop.stop_requested()) Fail(ErrorCode::kCancelled, "cancelled");
  Broken("{} ended before it had relayed this forked child's call", program);
}

void ServeRelay() {
  // When the caller cancels or dies, the daemon sees its client go.
  std::thread([] {
    pollfd hang_up = {.fd = STDIN_FILENO, .events = POLLRDHUP};
    TEMP_FAILURE_RETRY(poll(&hang_up, 1, -1));
    _exit(0);
  }).detach();
  std::string last = {kRelayedSuccess};
  try {
    Endpoint endpoint;
    for (const auto field : kRelayedFields) endpoint.*field = FrameFromCaller();
    const std::string type = FrameFromCaller();
    Connection daemon(endpoint);
    MakeRelayedCall(daemon, type, FrameFromCaller());
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    const ErrorCode code = error != nullptr ? error->code() : ErrorCode::kInternal;
    last = std::string{kRelayedFailure, static_cast<char>(code)} + failure.what();
  }
  SendFrame(STDIN_FILENO, last);
  _exit(0);
}

}  // namespace ugtune
