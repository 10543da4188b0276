// A stand-in CUPTI for the process that times PyTorch, which has no stand-in driver. Its records
// have the layout of NVIDIA's header, which bench/cupti.py must match.
#include <cupti_activity.h>

#include <cstring>
#include <utility>
#include <vector>

namespace {

CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
bool enabled = false;
std::vector<CUpti_ActivityKernel9> finished;
size_t lost = 0;

}  // namespace

// `name` must outlive the next flush. An empty one is dropped, and counted as that.
extern "C" void StandInKernel(const char* name, uint64_t start, uint64_t end) {
  if (!enabled) return;
  if (*name == '\0') {
    ++lost;
    return;
  }
  CUpti_ActivityKernel9& record = finished.emplace_back();
  record.kind = CUPTI_ACTIVITY_KIND_KERNEL;
  record.name = name;
  record.start = start;
  record.end = end;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  enabled = request_buffer != nullptr && kind == CUPTI_ACTIVITY_KIND_KERNEL;
  return enabled ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_COMPATIBLE;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind /*kind*/) {
  enabled = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t /*flag*/) {
  if (finished.empty()) return CUPTI_SUCCESS;
  uint8_t* buffer = nullptr;
  size_t size = 0;
  size_t most_records = 0;
  request_buffer(&buffer, &size, &most_records);
  const size_t bytes = finished.size() * sizeof(finished[0]);
  if (bytes > size || reinterpret_cast<uintptr_t>(buffer) % 8 != 0)
    return CUPTI_ERROR_INVALID_PARAMETER;
  std::memcpy(buffer, finished.data(), bytes);
  finished.clear();
  complete_buffer(nullptr, 0, buffer, size, bytes);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes,
                                       CUpti_Activity** record) {
  uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(finished[0]);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/,
                                              size_t* dropped) {
  *dropped = std::exchange(lost, 0);
  return CUPTI_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
