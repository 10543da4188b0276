// ug-tuned: the daemon.
#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"
#include "server/migration.h"
#include "server/service.h"

namespace ugtune {
namespace {

constexpr int kLargestRequestBytes = 64 << 20;
constexpr size_t kLogBytes = 8 << 20;

void StartLog(const Home& home, bool quiet) {
  const auto logger = spdlog::rotating_logger_mt("ug-tuned", home.log(), kLogBytes, 2);
  if (!quiet) logger->sinks().push_back(std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->flush_on(spdlog::level::info);
  spdlog::set_default_logger(logger);
}

int Serve(double idle_exit_s, bool quiet) {
  umask(077);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  const Home home = Home::FromEnvironment();
  const std::filesystem::path socket = home.socket();
  home.Create();
  // gRPC would silently take over a live socket, so a lock decides who owns the folder.
  const Descriptor lock(open(home.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (lock.get() < 0) Broken("cannot open {}: {}", home.lock().string(), std::strerror(errno));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    fmt::print(stderr, "ug-tuned: another daemon already serves {}\n", home.folder.string());
    return Home::kExitAlreadyServed;
  }
  StartLog(home, quiet);
  Cache cache(home.cache());
  RekeyOldEntries(cache);
  Service service(cache);

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(home.address(), grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(kLargestRequestBytes);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) Broken("cannot listen on {}", socket.string());
  spdlog::info("ug-tuned {} listens on {}", UG_TUNE_VERSION, socket.string());

  // With its socket deleted, nobody could reach this daemon to stop it.
  const timespec pause = {.tv_nsec = 100'000'000};
  while (sigtimedwait(&signals, nullptr, &pause) < 0 && !service.stopping() &&
         access(socket.c_str(), F_OK) == 0 &&
         (idle_exit_s == 0 || service.IdleSeconds() < idle_exit_s)) {
  }
  service.Stop();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
  spdlog::info("stopped");
  return 0;
}

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) try {
  CLI::App app("The ug-tune daemon. It listens on $UG_TUNE_HOME/ug-tuned.sock.", "ug-tuned");
  double idle_exit_s = 0;
  bool quiet = false;
  app.add_option("--idle-exit", idle_exit_s, "Exit after this many seconds without a call")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--quiet", quiet, "Log to the file only");
  app.set_version_flag("--version", UG_TUNE_VERSION);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return ugtune::Serve(idle_exit_s, quiet);
} catch (const std::exception& error) {
  std::fprintf(stderr, "ug-tuned: %s\n", error.what());
  return 1;
}
