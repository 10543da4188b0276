#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ugtune {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;

  int get() const { return fd_; }

 private:
  int fd_;
};

struct SpawnOptions {
  std::map<int, int> descriptors;  // The child's number -> ours. Missing 0, 1, 2 are /dev/null.
  std::map<std::string, std::string> environment;  // Set on top of ours.
  bool new_session = false;  // The child then leads a process group that can be killed whole.
};

// Starts `argv[0]`, found on PATH, with no shell. Gives nothing if there is no such program.
std::optional<pid_t> Spawn(const std::vector<std::string>& argv, const SpawnOptions& options);

// Waits for a child. Gives an empty string if it exited with 0, else how it ended.
std::string WaitFor(pid_t child);

struct CommandResult {
  std::string failure;  // As WaitFor gives it.
  std::string output;   // Both stdout and stderr.
};

// Runs a program to its end. Gives nothing if there is no such program.
std::optional<CommandResult> RunCommand(const std::vector<std::string>& argv);

}  // namespace ugtune
