#include "client/rpc/connection.h"

#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>
#include <boost/algorithm/string/predicate.hpp>

#include <atomic>
#include <charconv>
#include <chrono>
#include <mutex>
#include <optional>

#include "base/address.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/launchable_targets.h"
#include "base/request_limit.h"
#include "base/status_codes.h"
#include "base/utf8.h"
#include "client/rpc/local_daemon.h"
#include "client/rpc/relay.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune {
namespace {

using Stub = v1::TunerService::Stub;

constexpr std::string_view kTlsScheme = "tls://";
constexpr size_t kImportPieceBytes = 1 << 20;
constexpr size_t kLookupBatchBytes = 4 << 20;
constexpr uint32_t kEntriesInAPage = 4096;
constexpr uint32_t kDetailedEntriesInAPage = 64;
constexpr double kUsualTimeoutS = 60;
constexpr double kLongestConnectS = 20;
// The deadline of a call that waits for no job and no compiler.
constexpr int kTimeoutsInADeadline = 10;

// For how long a daemon may not even answer a ping.
double TimeoutSeconds() {
  const std::string text = EnvironmentVariable("UG_TUNE_TIMEOUT");
  double seconds = kUsualTimeoutS;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds >= 0.1 && seconds <= 1e6))
    Refuse("UG_TUNE_TIMEOUT={}: expected seconds, from 0.1 to 1000000", text);
  return seconds;
}

template <typename Request>
constexpr bool kMayWait =
    std::is_same_v<Request, v1::CalibrateRequest> || requires(Request request) { request.build(); };

void RequireRoomFor(const google::protobuf::Message& request) {
  if (request.ByteSizeLong() <= kLargestRequestBytes) return;
  Refuse("the request has {} MiB, over the limit of {}", (request.ByteSizeLong() >> 20) + 1,
         kLargestRequestBytes >> 20);
}

template <typename Request>
void RequireRoomForSamples(const Request& request) {
  if (request.samples().empty() || request.ByteSizeLong() <= kLargestRequestBytes) return;
  Refuse(
      "the samples have {} MiB, and a request may have {}: give only the inputs that steer the "
      "work, such as indices and offsets",
      (request.ByteSizeLong() >> 20) + 1, kLargestRequestBytes >> 20);
}

Endpoint WithDefaults(Endpoint endpoint) {
  for (const auto& [field, variable] : {std::pair{&endpoint.server, "UG_TUNE_SERVER"},
                                        {&endpoint.token, "UG_TUNE_TOKEN"},
                                        {&endpoint.tls_ca, "UG_TUNE_TLS_CA"},
                                        {&endpoint.tls_cert, "UG_TUNE_TLS_CERT"},
                                        {&endpoint.tls_key, "UG_TUNE_TLS_KEY"}}) {
    if (field->empty()) *field = EnvironmentVariable(variable);
  }
  if (endpoint.programs.empty()) endpoint.programs = ProgramFolder();
  // As read from a file, it may end in a line break.
  endpoint.token.erase(endpoint.token.find_last_not_of(" \t\r\n") + 1);
  if (std::ranges::any_of(endpoint.token, [](char c) { return c <= ' ' || c > '~'; }))
    Refuse("a token is one word of printable ASCII");
  return endpoint;
}

}  // namespace

class Connection::Channel {
 public:
  explicit Channel(const Endpoint& given)
      : endpoint_(WithDefaults(given)), address_(endpoint_.server) {
    if (address_.empty()) socket_ = home_.emplace(Home::FromEnvironment()).socket();
    if (address_.starts_with('/') || address_.starts_with('.')) socket_ = address_;
    if (!socket_.empty()) address_ = UnixAddress(socket_);
    if (address_.starts_with("unix:")) {
      endpoint_.token.clear();
      return;
    }
    tls_ = address_.starts_with(kTlsScheme) || !(endpoint_.tls_ca + endpoint_.tls_cert).empty();
    if (address_.starts_with(kTlsScheme)) address_.erase(0, kTlsScheme.size());
    if (endpoint_.tls_cert.empty() != endpoint_.tls_key.empty())
      Refuse("a client certificate and its key go together");
    if (!tls_ && !endpoint_.token.empty() && !IsLoopback(address_))
      Refuse("the token would cross the network in the clear: use tls://{}", address_);
  }

  const std::optional<Home>& home() const { return home_; }
  void NeverStart() { starts_ = false; }
  // A daemon that is stopping waits a while for open connections.
  void Disconnect() {
    const std::lock_guard lock(link_->mutex);
    link_->stub.reset();
  }

  template <typename Request, typename Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) {
    RequireRoomFor(request);
    if (GrpcIsInherited()) return Relayed<Response>(request, [](const Response&) {});
    Response response;
    Attempt([&](Stub& stub, grpc::ClientContext& context, bool& /*answered*/) {
      if (!kMayWait<Request>) {
        context.set_deadline(std::chrono::system_clock::now() +
                             std::chrono::milliseconds(Milliseconds(timeout_s_)) *
                                 kTimeoutsInADeadline);
      }
      return (stub.*method)(&context, request, &response);
    });
    return response;
  }

  // Gives the last message.
  template <typename Request, typename Response, typename Handler>
  Response Stream(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                      grpc::ClientContext*, const Request&),
                  const Request& request, const Handler& handler,
                  const std::stop_token& stop = {}) {
    RequireRoomFor(request);
    if (GrpcIsInherited()) return Relayed<Response>(request, handler, stop);
    Response last;
    Attempt([&](Stub& stub, grpc::ClientContext& context, bool& answered) {
      const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
      const auto reader = (stub.*method)(&context, request);
      for (Response response; reader->Read(&response); answered = true) {
        handler(response);
        last = std::move(response);
      }
      return reader->Finish();
    });
    return last;
  }

  // A local daemon may have exited since the last call, so another is started, once.
  void Attempt(
      const std::function<grpc::Status(Stub&, grpc::ClientContext&, bool& answered)>& call) {
    for (const bool again : {false, true}) {
      const std::shared_ptr<Stub> stub = Connect(again);
      grpc::ClientContext context;
      context.AddMetadata("ug-tune-client", fmt::format("process {}", getpid()));
      if (!endpoint_.token.empty())
        context.AddMetadata("authorization", "Bearer " + endpoint_.token);
      bool answered = false;
      const grpc::Status status = call(*stub, context, answered);
      if (status.ok()) return;
      const bool unavailable = status.error_code() == grpc::UNAVAILABLE;
      if (unavailable && by_descriptor()) Disconnect();
      const bool stopping = status.error_message().starts_with("the daemon is stopping");
      // A daemon of an earlier release ends a quiet call that is pinged.
      if (unavailable && boost::icontains(status.error_message(), "pings") && !again) {
        pings_ = false;
        continue;
      }
      if (status.error_code() == grpc::DEADLINE_EXCEEDED ||
          (unavailable && boost::icontains(status.error_message(), "keepalive"))) {
        Fail(ErrorCode::kUnavailable,
             "the daemon at {} has stopped answering; UG_TUNE_TIMEOUT gives it longer than {} s",
             address_, timeout_s_);
      }
      if (unavailable && home_ && starts_ && !answered && !again) {
        if (stopping) AwaitExit(*home_);
        continue;
      }
      if (!unavailable || stopping)
        throw Error(ErrorCodeOf(status.error_code()), status.error_message());
      if (answered) {
        Fail(ErrorCode::kUnavailable,
             "the daemon at {} went away; asking again resumes from the stored trials", address_);
      }
      Fail(ErrorCode::kUnavailable,
           "no daemon answers at {} ({}): start ug-tuned there, or leave out --server and "
           "UG_TUNE_SERVER to have a local one started",
           address_, status.error_message());
    }
  }

 private:
  static int Milliseconds(double seconds) { return static_cast<int>(seconds * 1e3); }

  // gRPC takes a comma, however it is written, to divide two addresses. Such a channel does not
  // reconnect by itself.
  bool by_descriptor() const { return socket_.find(',') != std::string::npos; }

  std::shared_ptr<grpc::Channel> ChannelByDescriptor(
      const grpc::ChannelArguments& arguments) const {
    const Descriptor connection = ConnectTo(socket_);
    if (connection.get() < 0) Fail(ErrorCode::kUnavailable, "no daemon answers at {}", socket_);
    fcntl(connection.get(), F_SETFL, O_NONBLOCK);
    return grpc::CreateCustomInsecureChannelFromFd(
        address_, fcntl(connection.get(), F_DUPFD_CLOEXEC, 0), arguments);
  }

  struct Link {
    std::mutex mutex;
    std::shared_ptr<Stub> stub;
  };

  template <typename Response, typename Handler>
  Response Relayed(const google::protobuf::Message& request, const Handler& handler,
                   const std::stop_token& stop = {}) const {
    Response last;
    const auto on_response = [&](const std::string& bytes) {
      if (!last.ParseFromString(bytes)) Broken("a relayed response is damaged");
      handler(last);
    };
    Relay(endpoint_, request, on_response, stop);
    return last;
  }

  std::shared_ptr<Stub> Connect(bool anew) {
    const std::lock_guard lock(link_->mutex);
    if (link_->stub != nullptr && !anew) return link_->stub;
    if (home_ && starts_) StartDaemon(*home_, endpoint_.programs);
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // Or a new channel would share an old one's wait before reconnecting.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                     Milliseconds(std::min(timeout_s_, kLongestConnectS)));
    if (pings_) {
      arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(timeout_s_ / 3));
      arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(timeout_s_ * 2 / 3));
      arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    }
    if (by_descriptor())
      return link_->stub = v1::TunerService::NewStub(ChannelByDescriptor(arguments));
    const auto pem = [](const std::string& path) { return path.empty() ? "" : ReadFile(path); };
    const auto credentials =
        tls_ ? grpc::SslCredentials(
                   {pem(endpoint_.tls_ca), pem(endpoint_.tls_key), pem(endpoint_.tls_cert)})
             : grpc::InsecureChannelCredentials();
    link_->stub =
        v1::TunerService::NewStub(grpc::CreateCustomChannel(address_, credentials, arguments));
    return link_->stub;
  }

  Endpoint endpoint_;
  std::string address_;
  std::string socket_;  // Its path, if that is how it was given.
  const double timeout_s_ = TimeoutSeconds();
  std::atomic<bool> pings_ = true;
  std::optional<Home> home_;  // Of a local daemon.
  bool starts_ = true;
  bool tls_ = false;
  PerProcess<Link> link_;
};

Connection::Connection(const Endpoint& endpoint) : channel_(std::make_unique<Channel>(endpoint)) {}

Connection::~Connection() = default;

v1::TuneResponse Connection::Tune(const v1::TuneRequest& request, const OnProgress& on_progress,
                                  const std::stop_token& stop) {
  const auto handler = [&](const v1::TuneResponse& event) {
    if (event.has_progress()) on_progress(event.progress());
  };
  RequireRoomForSamples(request);
  return channel_->Stream(&Stub::Tune, request, handler, stop);
}

void Connection::Check(const v1::CheckRequest& request,
                       const std::function<void(const v1::CheckResponse&)>& on_schedule) {
  RequireRoomForSamples(request);
  channel_->Stream(&Stub::Check, request, on_schedule);
}

#define UG_UNARY(Name)                                                    \
  v1::Name##Response Connection::Name(const v1::Name##Request& request) { \
    return channel_->Call(&Stub::Name, request);                          \
  }
UG_UNARY(Compile)
UG_UNARY(Parse)
UG_UNARY(Show)
UG_UNARY(Differentiate)
UG_UNARY(Export)
UG_UNARY(Calibrate)
UG_UNARY(DeleteEntries)

v1::LookupResponse Connection::Lookup(const v1::LookupRequest& request) {
  if (request.ByteSizeLong() <= kLookupBatchBytes) return channel_->Call(&Stub::Lookup, request);
  v1::LookupRequest batch = request;
  google::protobuf::RepeatedPtrField<v1::Kernel> kernels;
  kernels.Swap(batch.mutable_kernels());
  v1::LookupResponse all;
  for (auto next = kernels.begin(); next != kernels.end(); batch.clear_kernels()) {
    size_t bytes = 0;
    do {
      bytes += next->ByteSizeLong();
      *batch.add_kernels() = std::move(*next++);
    } while (next != kernels.end() && bytes + next->ByteSizeLong() <= kLookupBatchBytes);
    all.MergeFrom(channel_->Call(&Stub::Lookup, batch));
  }
  return all;
}

v1::ListEntriesResponse Connection::ListEntries(const v1::ListEntriesRequest& request) {
  v1::ListEntriesRequest next = request;
  if (next.page_size() == 0)
    next.set_page_size(request.details() ? kDetailedEntriesInAPage : kEntriesInAPage);
  v1::ListEntriesResponse all;
  do {
    const v1::ListEntriesResponse page = channel_->Call(&Stub::ListEntries, next);
    all.mutable_entries()->MergeFrom(page.entries());
    next.set_page_token(page.next_page_token());
  } while (!next.page_token().empty());
  return all;
}

v1::ListDevicesResponse Connection::ListDevices() {
  return channel_->Call(&Stub::ListDevices, ListingNewerTargets<v1::ListDevicesRequest>());
}

v1::ListJobsResponse Connection::ListJobs(bool ended) {
  v1::ListJobsRequest request;
  request.set_ended(ended);
  return channel_->Call(&Stub::ListJobs, request);
}

v1::WatchJobResponse Connection::WatchJob(const std::string& id, const OnProgress& on_progress,
                                          const std::stop_token& stop) {
  v1::WatchJobRequest request;
  request.set_id(id);
  const auto handler = [&](const v1::WatchJobResponse& event) {
    if (event.has_progress()) on_progress(event.progress());
  };
  return channel_->Stream(&Stub::WatchJob, request, handler, stop);
}

v1::Job Connection::CancelJob(const std::string& id) {
  v1::CancelJobRequest request;
  request.set_id(id);
  return channel_->Call(&Stub::CancelJob, request).job();
}

v1::GetCacheStatsResponse Connection::GetCacheStats(const v1::EntryFilter& filter) {
  v1::GetCacheStatsRequest request;
  *request.mutable_filter() = filter;
  return channel_->Call(&Stub::GetCacheStats, request);
}

std::string Connection::ExportEntries(const v1::EntryFilter& filter) {
  v1::ExportEntriesRequest request;
  *request.mutable_filter() = filter;
  std::string text;
  channel_->Stream(&Stub::ExportEntries, request,
                   [&](const v1::ExportEntriesResponse& piece) { text += piece.text(); });
  return text;
}

v1::ImportEntriesResponse Connection::ImportEntries(const std::string& text,
                                                    const std::string& file_name, bool replace) {
  v1::ImportEntriesResponse response;
  channel_->Attempt([&](Stub& stub, grpc::ClientContext& context, bool& /*answered*/) {
    const auto writer = stub.ImportEntries(&context, &response);
    v1::ImportEntriesRequest piece;
    piece.set_file_name(AsUtf8(file_name));
    piece.set_replace(replace);
    // Cut at line ends, so that each piece is whole UTF-8.
    size_t start = 0;
    do {
      piece.set_text(text.substr(start, text.find('\n', start + kImportPieceBytes) - start));
      start += piece.text().size();
    } while (writer->Write(piece) && start < text.size());
    writer->WritesDone();
    return writer->Finish();
  });
  return response;
}

bool Connection::Stop(const Endpoint& endpoint) {
  Channel channel(endpoint);
  if (channel.home() && !IsListening(*channel.home())) return false;
  channel.NeverStart();
  channel.Call(&Stub::Shutdown, v1::ShutdownRequest());
  channel.Disconnect();
  if (channel.home()) AwaitExit(*channel.home());
  return true;
}

}  // namespace ugtune
