#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/rpc/connection.h"

// The commands of ug-tune. Each gives its exit status, or throws an Error.
namespace ugtune {

// Every flag, whichever commands take it.
struct Flags {
  Endpoint endpoint;
  std::vector<std::string> files;
  std::vector<std::string> kernels;
  std::vector<std::string> sizes;    // As NAME=N or NAME=A..B.
  std::vector<std::string> strides;  // As NAME=LIST.
  std::string samples;
  bool deterministic = false;
  std::string device = "auto";
  std::string target;
  bool tf32 = false;
  uint32_t threads = 0;
  uint32_t alignment = 0;
  uint32_t grid = 0;
  uint32_t block = 0;
  std::string schedule = "best";
  bool json = false;

  std::string budget;
  std::string total_budget;
  uint32_t trials = 0;
  uint64_t seed = 0;
  bool force = false;
  uint32_t schedules = 5;
  std::string view;
  std::string after_pass;
  std::string in;
  std::string out;
  std::string name;
  std::vector<std::string> wanted;
  std::vector<std::string> given;
  bool saves = false;
  bool detach = false;
  std::vector<std::string> jobs;
  bool all = false;

  std::string match;
  std::string entry_device;
  std::string state;
  std::string older_than;
  bool trials_only = false;
  bool replace = false;
};

int TuneCommand(const Flags& flags);
int LookupCommand(const Flags& flags);
int JobsCommand(const Flags& flags);
int WatchCommand(const Flags& flags);
int CancelCommand(const Flags& flags);
int RunCommand(const Flags& flags);
int CheckCommand(const Flags& flags);
int ShowCommand(const Flags& flags);
int GradCommand(const Flags& flags);
int ExportCommand(const Flags& flags);
int SaveCommand(const Flags& flags);
int CacheListCommand(const Flags& flags);
int CacheShowCommand(const Flags& flags);
int CacheStatsCommand(const Flags& flags);
int CacheRemoveCommand(const Flags& flags);
int CacheExportCommand(const Flags& flags);
int CacheImportCommand(const Flags& flags);
int ReportCommand(const Flags& flags);
int DevicesCommand(const Flags& flags);
int CalibrateCommand(const Flags& flags);
int StopCommand(const Flags& flags);

}  // namespace ugtune
