#pragma once

#include <vector>

#include "client/cli/commands.h"
#include "client/rpc/kernel_file.h"

// From flags and files to the parts of a request.
namespace ugtune {

struct ChosenKernel {
  v1::Kernel kernel;
  v1::Signature signature;
  google::protobuf::RepeatedPtrField<v1::Sample> samples;
};

// The kernels that the files and -k name, as the other flags make them. All are validated before
// any is used.
std::vector<ChosenKernel> ChooseKernels(Connection& daemon, const Flags& flags);
// The same, for a command that takes just one.
ChosenKernel OnlyKernel(Connection& daemon, const Flags& flags);

v1::ListEntriesResponse MatchingEntries(const Flags& flags, bool details);

v1::EntryFilter FilterFrom(const Flags& flags);
v1::Options OptionsFrom(const Flags& flags);
v1::ScheduleChoice ScheduleFrom(const Flags& flags);
v1::Build BuildFrom(const Flags& flags, const ChosenKernel& chosen);

// "500ms", "20s", "5m", "1h", "30d", or a bare number of seconds.
double ParseSeconds(const std::string& text, const std::string& flag);

void CreateFolder(const std::string& path);

}  // namespace ugtune
