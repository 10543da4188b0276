// ug-tuned: the daemon.
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "base/request_limit.h"
#include "base/util.h"
#include "server/service.h"
#include "server/settings.h"

namespace ugtune {
namespace {

constexpr int kOlderLogs = 2;
// With fewer, gRPC starts and ends a thread for most calls under load.
constexpr int kMostPollers = 16;
// A search whose client has dropped off the network is found out within about this long.
constexpr int kKeepaliveMilliseconds = 60'000;

// Blocks the signals that end the daemon, in this thread and those that it starts.
class Signals {
 public:
  Signals() {
    sigemptyset(&ending_);
    for (const int signal : {SIGINT, SIGTERM}) sigaddset(&ending_, signal);
    sigprocmask(SIG_BLOCK, &ending_, nullptr);
    for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  }
  // Waits a moment for one. 0 if none came.
  int Next() const {
    const timespec moment = {.tv_nsec = 100'000'000};
    return std::max(sigtimedwait(&ending_, nullptr, &moment), 0);
  }

 private:
  sigset_t ending_{};
};

void StartLog(const Home& home, const Settings& settings) {
  const auto logger =
      spdlog::rotating_logger_mt("ug-tuned", home.log(), settings.log_bytes, kOlderLogs);
  if (!settings.quiet) logger->sinks().push_back(std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->flush_on(spdlog::level::info);
  spdlog::set_default_logger(logger);
}

// All temporary files go in one folder, so that those of a killed daemon can be found.
void ClearScratch(const Home& home) {
  std::error_code error;
  // The last workers of that daemon may still be writing.
  for (const Stopwatch clock; std::filesystem::remove_all(home.scratch(), error), error;) {
    if (clock.Seconds() > 2)
      Broken("cannot clear {}: {}", home.scratch().string(), error.message());
  }
  std::filesystem::create_directory(home.scratch());
  setenv("TMPDIR", home.scratch().c_str(), 1);
}

std::unique_ptr<grpc::Server> Listen(const Home& home, const Access& access, Service& service) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(home.address(), grpc::InsecureServerCredentials());
  const std::string& tcp = access.address();
  int port = 0;
  if (!tcp.empty()) builder.AddListeningPort(tcp, access.Credentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kMostPollers);
  builder.SetMaxReceiveMessageSize(kLargestRequestBytes);
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr && !tcp.empty())
    Broken("cannot listen on {}: check that the port is free, and any certificate and key", tcp);
  if (server == nullptr) Broken("cannot listen on {}", home.socket().string());
  server->GetHealthCheckService()->SetServingStatus(v1::TunerService::service_full_name(), true);
  spdlog::info("ug-tuned {} listens on {}", UG_TUNE_VERSION, home.socket().string());
  if (!tcp.empty()) spdlog::info("and on {}:{}", tcp.substr(0, tcp.rfind(':')), port);
  return server;
}

// Gives the signal that ended the wait, if one did.
int AwaitEnd(const Signals& signals, const Home& home, const Settings& settings, Daemon& daemon,
             const Service& service) {
  Stopwatch since_last_job;
  // With its socket deleted, nobody could reach this daemon to stop it.
  while (!service.stopping() && access(home.socket().c_str(), F_OK) == 0) {
    if (const int signal = signals.Next(); signal != 0) return signal;
    const std::vector<v1::Job> live = daemon.jobs.List(false);
    std::error_code unknown;
    daemon.metrics.SetLoad(live, static_cast<int64_t>(file_size(home.cache(), unknown)));
    if (!live.empty()) since_last_job = {};
    if (settings.idle_exit_s > 0 && live.empty() &&
        std::min(service.IdleSeconds(), since_last_job.Seconds()) >= settings.idle_exit_s)
      break;
  }
  return 0;
}

int Serve(const Settings& settings) {
  umask(077);
  const Signals signals;
  const Access access(settings.access);
  const Home home = Home::FromEnvironment();
  home.socket();  // Refuses a folder whose path is too long, before it is made.
  home.Create();
  // gRPC would silently take over a live socket, so a lock decides who owns the folder.
  const Descriptor lock(open(home.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (lock.get() < 0) Broken("cannot open {}: {}", home.lock().string(), std::strerror(errno));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    fmt::print(stderr, "ug-tuned: another daemon already serves {}\n", home.folder.string());
    return Home::kExitAlreadyServed;
  }
  StartLog(home, settings);
  ClearScratch(home);
  Daemon daemon(home.cache(), settings.limits);
  if (!settings.metrics.empty())
    spdlog::info("metrics are on port {}", daemon.metrics.Expose(settings.metrics));
  Service service(daemon, access);
  const std::unique_ptr<grpc::Server> server = Listen(home, access, service);

  const bool drains = AwaitEnd(signals, home, settings, daemon, service) == SIGTERM;
  daemon.jobs.Close();
  server->GetHealthCheckService()->Shutdown();
  if (drains) spdlog::info("draining for up to {} s", settings.drain_s);
  for (const Stopwatch clock; drains && clock.Seconds() < settings.drain_s && !service.stopping() &&
                              !daemon.jobs.List(false).empty() && signals.Next() == 0;) {
  }
  service.Stop();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
  spdlog::info("stopped");
  return 0;
}

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) try {
  const std::variant<ugtune::Settings, int> read = ugtune::ReadSettings(argc, argv);
  return read.index() == 0 ? ugtune::Serve(std::get<0>(read)) : std::get<1>(read);
} catch (const std::exception& error) {
  std::fprintf(stderr, "ug-tuned: %s\n", error.what());
  return ugtune::ExitStatusOf(error);
}
