#include "client/connection.h"

#include <fcntl.h>
#include <grpcpp/grpcpp.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/util.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune {
namespace {

constexpr const char* kIdleExitSeconds = "1800";
constexpr double kLongestStartS = 30;

bool IsListening(const std::filesystem::path& path) {
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.string().copy(address.sun_path, sizeof(address.sun_path) - 1);
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
}

// Several clients may do this at once: one of their daemons takes the lock, and the others exit.
void StartDaemon(const Home& home) {
  const std::string program = ProgramFolder() / "ug-tuned";
  const Descriptor complaints(memfd_create("stderr", MFD_CLOEXEC));
  pid_t daemon = 0;
  for (const Stopwatch clock; !IsListening(home.socket());
       std::this_thread::sleep_for(std::chrono::milliseconds(3))) {
    if (clock.Seconds() > kLongestStartS)
      Broken("the daemon did not start; see {}", home.log().string());
    if (daemon == 0) {
      daemon = Spawn({program, "--quiet", "--idle-exit", kIdleExitSeconds},
                     {.descriptors = {{2, complaints.get()}},
                      .environment = {{"UG_TUNE_HOME", home.folder}},
                      .new_session = true})
                   .value_or(0);
    }
    if (daemon == 0)
      Fail(ErrorCode::kMissingTool, "{} is missing: install it there, or pass --server", program);
    int status = 0;
    if (waitpid(daemon, &status, WNOHANG) <= 0) continue;
    if (WIFEXITED(status) && WEXITSTATUS(status) == Home::kExitAlreadyServed) {
      daemon = 0;
      continue;
    }
    const std::string text = ReadFile(fmt::format("/proc/self/fd/{}", complaints.get()));
    Broken("the daemon did not start: {}", text.substr(0, text.find_last_not_of('\n') + 1));
  }
}

}  // namespace

struct Connection::Channel {
  using Stub = v1::TunerService::Stub;

  explicit Channel(const std::string& server)
      : address(server.starts_with('/') || server.starts_with('.') ? "unix:" + server : server) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub = v1::TunerService::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  void Raise(const grpc::Status& status) const {
    if (status.ok()) return;
    if (status.error_code() == grpc::UNAVAILABLE) {
      Broken(
          "no daemon answers at {}: start ug-tuned there, or leave out --server and UG_TUNE_SERVER "
          "to have a local one started",
          address);
    }
    throw Error(status.error_code() == grpc::INVALID_ARGUMENT ? ErrorCode::kInvalidInput
                                                              : ErrorCode::kInternal,
                status.error_message());
  }

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) const {
    grpc::ClientContext context;
    Response response;
    Raise(((*stub).*method)(&context, request, &response));
    return response;
  }

  template <typename Request, typename Response, typename Handler>
  void Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(grpc::ClientContext*,
                                                                            const Request&),
              const Request& request, const Handler& handler) const {
    grpc::ClientContext context;
    const auto reader = ((*stub).*method)(&context, request);
    for (Response response; reader->Read(&response);) handler(response);
    Raise(reader->Finish());
  }

  std::string address;
  std::unique_ptr<Stub> stub;
};

Connection::Connection(const std::string& server) {
  if (server.empty()) StartDaemon(Home::FromEnvironment());
  channel_ = std::make_unique<Channel>(server.empty() ? Home::FromEnvironment().address() : server);
}

Connection::~Connection() = default;

v1::Result Connection::Tune(const v1::TuneRequest& request,
                            const std::function<void(const v1::Progress&)>& on_progress) {
  v1::Result result;
  channel_->Stream(&Channel::Stub::Tune, request, [&](const v1::TuneResponse& event) {
    if (event.has_progress()) on_progress(event.progress());
    if (event.has_result()) result = event.result();
  });
  return result;
}

void Connection::Check(const v1::CheckRequest& request,
                       const std::function<void(const v1::CheckResponse&)>& on_schedule) {
  channel_->Stream(&Channel::Stub::Check, request, on_schedule);
}

v1::LookupResponse Connection::Lookup(const v1::LookupRequest& request) {
  return channel_->Call(&Channel::Stub::Lookup, request);
}
v1::CompileResponse Connection::Compile(const v1::CompileRequest& request) {
  return channel_->Call(&Channel::Stub::Compile, request);
}
v1::ParseResponse Connection::Parse(const v1::ParseRequest& request) {
  return channel_->Call(&Channel::Stub::Parse, request);
}
v1::ShowResponse Connection::Show(const v1::ShowRequest& request) {
  return channel_->Call(&Channel::Stub::Show, request);
}
v1::ExportResponse Connection::Export(const v1::ExportRequest& request) {
  return channel_->Call(&Channel::Stub::Export, request);
}
v1::ListDevicesResponse Connection::ListDevices() {
  return channel_->Call(&Channel::Stub::ListDevices, v1::ListDevicesRequest());
}
v1::ListEntriesResponse Connection::ListEntries(const v1::ListEntriesRequest& request) {
  return channel_->Call(&Channel::Stub::ListEntries, request);
}

bool Connection::Stop(const std::string& server) {
  const bool local = server.empty();
  const Home home = local ? Home::FromEnvironment() : Home();
  if (local && !IsListening(home.socket())) return false;
  Channel(local ? home.address() : server).Call(&Channel::Stub::Shutdown, v1::ShutdownRequest());
  if (local) {
    const Descriptor lock(open(home.lock().c_str(), O_RDONLY | O_CLOEXEC));
    for (const Stopwatch clock; flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
                                clock.Seconds() < kLongestStartS;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
  }
  return true;
}

}  // namespace ugtune
