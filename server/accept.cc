// gRPC gives up a listening socket for good once accept4 fails for lack of descriptors or memory
// (grpc#16058), and has no hook there. So the daemon defines accept4, which gRPC then calls.
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "base/process.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr double kSecondsBetweenWarnings = 10;

int AcceptOne(int listener, sockaddr* peer, socklen_t* length, int flags) {
  return static_cast<int>(syscall(SYS_accept4, listener, peer, length, flags));
}

// Closes the connections that are waiting, so that their clients get an error and do not hang.
// That takes a descriptor, so one is kept for it.
class TurningAway {
 public:
  void All(int listener, int cause) {
    const std::lock_guard lock(mutex_);
    if (!warned_ || since_warning_.Seconds() > kSecondsBetweenWarnings) {
      spdlog::warn("turning connections away for now: {}", std::strerror(cause));
      warned_ = true;
      since_warning_ = {};
    }
    spare_ = Descriptor();
    while (Descriptor(AcceptOne(listener, nullptr, nullptr, SOCK_CLOEXEC)).get() >= 0) {
    }
    spare_ = OpenSpare();
  }

 private:
  static Descriptor OpenSpare() { return Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

  std::mutex mutex_;
  Descriptor spare_ = OpenSpare();
  bool warned_ = false;
  Stopwatch since_warning_;
};

// Its descriptor must be taken before they run out.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
TurningAway turning_away;

}  // namespace
}  // namespace ugtune

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int accept4(int listener, sockaddr* peer,
                                                      socklen_t* length, int flags) {
  const int connection = ugtune::AcceptOne(listener, peer, length, flags);
  if (connection >= 0) return connection;
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
    ugtune::turning_away.All(listener, errno);
    errno = EAGAIN;
  }
  return -1;
}
