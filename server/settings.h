#pragma once

#include <variant>

#include "server/access.h"
#include "server/daemon.h"

namespace ugtune {

struct Settings {
  double idle_exit_s = 0;
  double drain_s = 8;
  bool quiet = false;
  bool fresh = false;
  int64_t log_bytes = 8 << 20;
  std::string metrics;
  Limits limits;
  Access::Options access;
};

// From the flags and the config file. Gives an exit status instead after --help or a mistake.
std::variant<Settings, int> ReadSettings(int argc, char** argv);

}  // namespace ugtune
