#include "device/cupti_timer.h"

#include <cuda.h>
#include <cupti_activity.h>

#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "device/library.h"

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
  UG_IMPORT(cuptiActivityRegisterCallbacks);
  UG_IMPORT(cuptiActivityEnable);
  UG_IMPORT(cuptiActivityDisable);
  UG_IMPORT(cuptiActivityFlushAll);
  UG_IMPORT(cuptiActivityGetNextRecord);
  UG_IMPORT(cuptiActivityGetNumDroppedRecords);
  std::mutex mutex;
  std::vector<Record> records;
};

// Never destroyed, as CUPTI may call back while the process exits.
Cupti* Library() {
  static Cupti* const cupti = []() -> Cupti* {
    void* library = OpenToolkitLibrary(fmt::format("libcupti.so.{}", CUDA_VERSION / 1000));
    return library == nullptr ? nullptr : new Cupti{library};
  }();
  return cupti;
}

void CUPTIAPI GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = reinterpret_cast<uint8_t*>(new uint64_t[kBufferWords]);
  *size = kBufferWords * sizeof(uint64_t);
  *most_records = 0;
}

void CUPTIAPI TakeBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                         size_t /*size*/, size_t valid) {
  Cupti& cupti = *Library();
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

std::unique_ptr<CuptiTimer> CuptiTimer::Start() {
  const Cupti* cupti = Library();
  if (cupti == nullptr ||
      cupti->cuptiActivityRegisterCallbacks(GiveBuffer, TakeBuffer) != CUPTI_SUCCESS ||
      cupti->cuptiActivityEnable(kKind) != CUPTI_SUCCESS) {
    return nullptr;
  }
  return std::unique_ptr<CuptiTimer>(new CuptiTimer);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only the first Library() can throw, and Start made it.
CuptiTimer::~CuptiTimer() {
  Library()->cuptiActivityDisable(kKind);
  Library()->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::lock_guard lock(Library()->mutex);
  Library()->records.clear();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only valid while tracing is on.
std::optional<double> CuptiTimer::Collect(const std::vector<std::string>& entries) {
  Cupti& cupti = *Library();
  size_t dropped = 0;
  bool whole = cupti.cuptiActivityFlushAll(0) == CUPTI_SUCCESS &&
               cupti.cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped) == CUPTI_SUCCESS &&
               dropped == 0;
  const std::lock_guard lock(cupti.mutex);
  size_t found = 0;
  uint64_t nanoseconds = 0;
  for (const Record& record : std::exchange(cupti.records, {})) {
    if (!Contains(entries, record.name)) continue;
    whole &= record.end > record.start;
    nanoseconds += record.end - record.start;
    ++found;
  }
  if (!whole || found != entries.size()) return std::nullopt;
  return static_cast<double>(nanoseconds) / 1e3;
}

}  // namespace ugtune
