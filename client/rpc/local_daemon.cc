#include "client/rpc/local_daemon.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/process.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr const char* kIdleExitSeconds = "1800";
constexpr double kLongestStartS = 30;

}  // namespace

Descriptor ConnectTo(const std::string& socket_path) {
  Descriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address = {.sun_family = AF_UNIX};
  socket_path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    return Descriptor();
  return connection;
}

bool IsListening(const Home& home) {
  const Descriptor probe = ConnectTo(home.socket());
  if (probe.get() < 0) return false;
  ucred owner{};
  socklen_t size = sizeof(owner);
  if (getsockopt(probe.get(), SOL_SOCKET, SO_PEERCRED, &owner, &size) == 0 &&
      owner.uid != geteuid() && owner.uid != 0) {
    Fail(ErrorCode::kDenied, "{} belongs to user {}: pass it as --server if you trust that daemon",
         home.socket().string(), owner.uid);
  }
  return true;
}

// Of several that are started together, one takes the lock, and the others exit.
void StartDaemon(const Home& home, const std::filesystem::path& programs) {
  const std::string program = programs / "ug-tuned";
  Descriptor complaints;
  pid_t daemon = 0;
  for (const Stopwatch clock; !IsListening(home);
       std::this_thread::sleep_for(std::chrono::milliseconds(3))) {
    if (clock.Seconds() > kLongestStartS)
      Broken("the daemon did not start; see {}", home.log().string());
    if (daemon == 0) {
      complaints = Descriptor(memfd_create("stderr", MFD_CLOEXEC));
      daemon = Spawn({program, "--fresh", "--quiet", "--idle-exit", kIdleExitSeconds},
                     {.descriptors = {{2, complaints.get()}},
                      .environment = {{"UG_TUNE_HOME", home.folder}},
                      .new_session = true})
                   .value_or(0);
    }
    if (daemon == 0)
      Fail(ErrorCode::kMissingTool, "{} is missing: install it there, or pass --server", program);
    // A program that ignores SIGCHLD, or waits for all its children, leaves no exit status here.
    if (waitpid(daemon, nullptr, WNOHANG) == 0) continue;
    const std::string text = ReadFile(fmt::format("/proc/self/fd/{}", complaints.get()));
    if (text.find("another daemon already serves") != std::string::npos) {
      daemon = 0;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      continue;
    }
    Broken("the daemon did not start: {}", text.substr(0, text.find_last_not_of('\n') + 1));
  }
}

void AwaitExit(const Home& home) {
  const Descriptor lock(open(home.lock().c_str(), O_RDONLY | O_CLOEXEC));
  // If one listens again, it is a successor that has the lock.
  bool went = false;
  for (const Stopwatch clock; flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
                              clock.Seconds() < kLongestStartS;
       std::this_thread::sleep_for(std::chrono::milliseconds(3))) {
    const bool listens = IsListening(home);
    if (went && listens) return;
    went |= !listens;
  }
}

}  // namespace ugtune
