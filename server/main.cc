// ug-tuned: the daemon.
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <malloc.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <csignal>
#include <fstream>

#include "base/address.h"
#include "base/error.h"
#include "base/file_system.h"
#include "base/files.h"
#include "base/process.h"
#include "base/request_limit.h"
#include "base/util.h"
#include "server/inherited_state.h"
#include "server/service.h"
#include "server/settings.h"

namespace ugtune {
namespace {

constexpr int kOlderLogs = 2;
constexpr off_t kLeastScratchBytes = 256 << 10;
constexpr const char* kScratchInMemory = "/dev/shm";
constexpr std::string_view kUseALocalDisk =
    "set UG_TUNE_HOME to a folder on a local disk, and share results with UG_TUNE_SERVER or "
    "`ug-tune cache export`";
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

// gRPC would silently take over a live socket, so a lock decides who owns the folder. Gives nothing
// if another daemon on this host does.
std::optional<Descriptor> TakeFolder(const Home& home) {
  Descriptor lock(open(home.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (lock.get() < 0) Broken("cannot open {}: {}", home.lock().string(), std::strerror(errno));
  const std::optional<std::string_view> network = NetworkFileSystemOf(home.folder);
  utsname system{};
  uname(&system);
  const std::string host = system.nodename;
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
    if (network) std::ofstream(home.lock()) << host;
    return lock;
  }
  if (errno != EWOULDBLOCK)
    Broken("cannot lock {}: {}; {}", home.lock().string(), std::strerror(errno), kUseALocalDisk);
  if (const std::string owner = ReadFile(home.lock()); network && !owner.empty() && owner != host) {
    Broken("{} is on {}, and a daemon on {} serves it: {}", home.folder.string(), *network, owner,
           kUseALocalDisk);
  }
  return std::nullopt;
}

void StartLog(const Home& home, const Settings& settings) {
  const auto logger = std::make_shared<spdlog::logger>("ug-tuned");
  if (!settings.quiet) logger->sinks().push_back(std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->flush_on(spdlog::level::info);
  spdlog::set_default_logger(logger);
  try {
    logger->sinks().push_back(std::make_shared<spdlog::sinks::rotating_file_sink_mt>(
        home.log(), settings.log_bytes, kOlderLogs));
  } catch (const spdlog::spdlog_ex& failure) {
    spdlog::warn("there is no log file: {}", failure.what());
  }
}

bool TakesFiles(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directory(folder, ignored);
  const std::filesystem::path probe = folder / fmt::format("ug-tuned-{}", getpid());
  const Descriptor file(open(probe.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() < 0) return false;
  unlink(probe.c_str());
  return posix_fallocate(file.get(), 0, kLeastScratchBytes) == 0;
}

// All temporary files go in one folder, so that those of a killed daemon can be found.
void ClearScratch(const Home& home) {
  std::error_code error;
  // The last workers of that daemon may still be writing.
  for (const Stopwatch clock; std::filesystem::remove_all(home.scratch(), error), error;) {
    if (clock.Seconds() > 2)
      Broken("cannot clear {}: {}", home.scratch().string(), error.message());
  }
  // Even a hit needs a worker, which describes the device.
  const bool elsewhere = !TakesFiles(home.scratch()) && TakesFiles(kScratchInMemory);
  if (elsewhere) spdlog::warn("the disk is full, so temporary files go in {}", kScratchInMemory);
  setenv("TMPDIR", elsewhere ? kScratchInMemory : home.scratch().c_str(), 1);
}

std::unique_ptr<grpc::Server> Listen(const Home& home, const Access& access, Service& service) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(UnixAddress(home.socket().string()), grpc::InsecureServerCredentials());
  const std::string& tcp = access.address();
  int port = 0;
  if (!tcp.empty()) builder.AddListeningPort(tcp, access.Credentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  // Clients ping too, to find out about this daemon.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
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
  // By default this threshold rises, and each thread then keeps the largest request that it had.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  RepairInheritedState();
  if (settings.fresh) DropInheritedState();
  const Signals signals;
  const Access access(settings.access);
  const Home home = Home::FromEnvironment();
  home.socket();  // Refuses a folder whose path is too long, before it is made.
  home.Create();
  const std::optional<Descriptor> lock = TakeFolder(home);
  if (!lock) {
    fmt::print(stderr, "ug-tuned: another daemon already serves {}\n", home.folder.string());
    return Home::kExitAlreadyServed;
  }
  StartLog(home, settings);
  if (const auto network = NetworkFileSystemOf(home.folder)) {
    spdlog::warn("{} is on {}, so only this daemon can open the cache while it runs: {}",
                 home.folder.string(), *network, kUseALocalDisk);
  }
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
