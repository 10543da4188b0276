#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers = Map(strings, [](std::string& text) { return text.data(); });
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor::Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

std::optional<pid_t> Spawn(const std::vector<std::string>& argv, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int first_unused = 3;
  for (const auto& [theirs, ours] : options.descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
    first_unused = std::max(first_unused, theirs + 1);
  }
  for (int fd = 0; fd < 3; ++fd) {
    if (!options.descriptors.contains(fd))
      posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, first_unused);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  const int flags = POSIX_SPAWN_SETSIGMASK | (options.new_session ? POSIX_SPAWN_SETSID : 0);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));

  std::vector<std::string> words = argv;
  std::vector<std::string> environment = EnvironmentWith(options.environment);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0].c_str(), &actions, &attributes,
                                 NullTerminated(words).data(), NullTerminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) return std::nullopt;
  if (error != 0) Broken("cannot start {}: {}", argv[0], std::strerror(error));
  return child;
}

std::string WaitFor(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return std::strerror(errno);
  if (WIFSIGNALED(status)) return strsignal(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
}

std::optional<CommandResult> RunCommand(const std::vector<std::string>& argv) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) Broken("cannot open a pipe: {}", std::strerror(errno));
  const Descriptor reader(ends[0]);
  std::optional<pid_t> child;
  {
    const Descriptor writer(ends[1]);
    child = Spawn(argv, {.descriptors = {{1, writer.get()}, {2, writer.get()}}});
  }
  if (!child) return std::nullopt;
  CommandResult result;
  std::array<char, 4096> chunk{};
  ssize_t count = 0;
  while ((count = TEMP_FAILURE_RETRY(read(reader.get(), chunk.data(), chunk.size()))) > 0) {
    result.output.append(chunk.data(), count);
  }
  result.failure = WaitFor(*child);
  return result;
}

}  // namespace ugtune
