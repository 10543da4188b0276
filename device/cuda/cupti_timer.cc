#include "device/cuda/cupti_timer.h"

#include <cuda.h>
#include <cupti_activity.h>

#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "device/compile/toolkit.h"
#include "device/runtime/library.h"

namespace ugtune {
namespace {

constexpr size_t kBufferWords = 8192;
// The serial kind does not instrument kernels, which would bias a search against many small blocks.
constexpr CUpti_ActivityKind kKind = CUPTI_ACTIVITY_KIND_KERNEL;

struct Record {
  std::string name;
  uint64_t start = 0;
  uint64_t end = 0;
};

// CUPTI's callbacks take no context, and may come from its own thread.
struct Cupti {
  void* library = nullptr;
  UG_IMPORT(cuptiGetResultString);
  UG_IMPORT(cuptiActivityRegisterCallbacks);
  UG_IMPORT(cuptiActivityEnable);
  UG_IMPORT(cuptiActivityDisable);
  UG_IMPORT(cuptiActivityFlushAll);
  UG_IMPORT(cuptiActivityGetNextRecord);
  UG_IMPORT(cuptiActivityGetNumDroppedRecords);
  std::mutex mutex;
  std::vector<Record> records;

  void Check(CUptiResult result, std::string_view doing) const {
    if (result == CUPTI_SUCCESS) return;
    const char* name = nullptr;
    cuptiGetResultString(result, &name);
    throw CuptiFailure(fmt::format("CUPTI answered {} ({}) while {}", static_cast<int>(result),
                                   name == nullptr ? "an unknown error" : name, doing));
  }

  std::vector<Record> TakeRecords() {
    const std::lock_guard lock(mutex);
    return std::exchange(records, {});
  }
};

// Never destroyed, as CUPTI may call back while the process exits.
Cupti& Library() {
  static Cupti* const cupti = [] {
    try {
      return new Cupti{OpenToolkitLibrary("cupti", CUDA_VERSION / 1000)};
    } catch (const Error& missing) {
      throw CuptiFailure(missing.what());
    }
  }();
  return *cupti;
}

void CUPTIAPI GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = reinterpret_cast<uint8_t*>(new uint64_t[kBufferWords]);
  *size = kBufferWords * sizeof(uint64_t);
  *most_records = 0;
}

void CUPTIAPI TakeBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                         size_t /*size*/, size_t valid) {
  Cupti& cupti = Library();
  const std::lock_guard lock(cupti.mutex);
  CUpti_Activity* record = nullptr;
  while (cupti.cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS) {
    if (record->kind != kKind) continue;
    // Later versions of the record only add fields after these.
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    cupti.records.push_back(
        {kernel->name == nullptr ? "" : kernel->name, kernel->start, kernel->end});
  }
  delete[] reinterpret_cast<uint64_t*>(buffer);
}

}  // namespace

CuptiTimer::CuptiTimer() {
  const Cupti& cupti = Library();
  cupti.Check(cupti.cuptiActivityRegisterCallbacks(GiveBuffer, TakeBuffer), "taking callbacks");
  cupti.Check(cupti.cuptiActivityEnable(kKind), "starting to trace kernels");
}

// NOLINTNEXTLINE(bugprone-exception-escape): only the first Library() can throw.
CuptiTimer::~CuptiTimer() {
  Library().cuptiActivityDisable(kKind);
  Library().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  Library().TakeRecords();
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): only valid while tracing is on.
void CuptiTimer::Discard() {
  // A failure here shows in Collect, as a record too many.
  size_t dropped = 0;
  Library().cuptiActivityFlushAll(0);
  Library().cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  Library().TakeRecords();
}

double CuptiTimer::Collect(const std::vector<std::string>& entries) {
  Cupti& cupti = Library();
  size_t dropped = 0;
  cupti.Check(cupti.cuptiActivityFlushAll(0), "handing over its records");
  cupti.Check(cupti.cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped), "counting losses");
  if (dropped > 0) throw CuptiFailure(fmt::format("CUPTI dropped {} of its records", dropped));
  size_t found = 0;
  uint64_t nanoseconds = 0;
  for (const Record& record : cupti.TakeRecords()) {
    if (!Contains(entries, record.name)) continue;
    if (record.end <= record.start) throw CuptiFailure("CUPTI's record of a kernel has no time");
    nanoseconds += record.end - record.start;
    ++found;
  }
  if (found != entries.size())
    throw CuptiFailure(fmt::format("CUPTI recorded {} of {} launches", found, entries.size()));
  return static_cast<double>(nanoseconds) / 1e3;
}
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace ugtune
