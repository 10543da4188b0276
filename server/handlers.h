#pragma once

#include <functional>
#include <mutex>

#include "db/cache.h"
#include "ir/program.h"
#include "server/machine.h"

// What each RPC does, with nothing of gRPC. Failures are thrown as Error.
namespace ugtune {

struct Call {
  Machine& machine;
  Cache& cache;
  std::function<bool()> cancelled;
};

template <typename Message>
using Stream = std::function<void(const Message&)>;

// tune_handlers.cc
void Tune(const Call& call, const v1::TuneRequest& request, const Stream<v1::TuneResponse>& send);
v1::LookupResponse Lookup(const Call& call, const v1::LookupRequest& request);
v1::ListEntriesResponse ListEntries(const Call& call, const v1::ListEntriesRequest& request);
v1::ListDevicesResponse ListDevices(const Call& call, const v1::ListDevicesRequest& request);

// build_handlers.cc
v1::ParseResponse Parse(const Call& call, const v1::ParseRequest& request);
v1::CompileResponse Compile(const Call& call, const v1::CompileRequest& request);
v1::ShowResponse Show(const Call& call, const v1::ShowRequest& request);
v1::ExportResponse Export(const Call& call, const v1::ExportRequest& request);
void Check(const Call& call, const v1::CheckRequest& request,
           const Stream<v1::CheckResponse>& send);

// A request's kernel, read and placed on a device.
struct Job {
  Job(const v1::Kernel& message, Placement placement);

  Kernel kernel;
  Program program;
  Placement place;
  EntryId id;
};

// Waits for the device's turn. `waiting` is called first, if there is a wait.
std::unique_lock<std::timed_mutex> TakeDevice(const Call& call, const Job& job,
                                              const std::function<void()>& waiting);

}  // namespace ugtune
