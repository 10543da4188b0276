#include <cupti_activity.h>

#include <cstring>

#include "tests/stand_ins/stand_in.h"

using namespace stand_in;

namespace {

using Record = CUpti_ActivityKernel9;

CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
bool enabled = false;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUptiResult cuptiGetResultString(CUptiResult result, const char** name) {
  if (result != CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    return CUPTI_ERROR_INVALID_PARAMETER;
  *name = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return static_cast<CUptiResult>(Injected("cuptiActivityRegisterCallbacks"));
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  Require(request_buffer != nullptr && kind == CUPTI_ACTIVITY_KIND_KERNEL,
          "callbacks are registered before kernels are traced");
  TakeFinished();
  const auto result = static_cast<CUptiResult>(Injected("cuptiActivityEnable"));
  enabled = result == CUPTI_SUCCESS;
  return result;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind /*kind*/) {
  enabled = false;
  return CUPTI_SUCCESS;
}

// As the real one does, it holds back the records of kernels that nobody has waited for.
CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  Require(enabled == (flag == 0), "a flush is forced at shutdown, and only then");
  const bool untimed = Injected("cuptiActivityFlushAll") != 0;
  for (const KernelRecord& kernel : TakeFinished()) {
    uint8_t* buffer = nullptr;
    size_t size = 0;
    size_t most_records = 0;
    request_buffer(&buffer, &size, &most_records);
    Require(size >= sizeof(Record) && reinterpret_cast<uintptr_t>(buffer) % 8 == 0,
            "a buffer is aligned to 8 bytes");
    Record record{};
    record.kind = CUPTI_ACTIVITY_KIND_KERNEL;
    record.name = kernel.name.c_str();
    record.start = untimed ? 0 : kernel.start;
    record.end = untimed ? 0 : kernel.end;
    std::memcpy(buffer, &record, sizeof(record));
    complete_buffer(nullptr, 0, buffer, size, sizeof(record));
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes,
                                       CUpti_Activity** record) {
  uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(Record);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/,
                                              size_t* dropped) {
  *dropped = Injected("cuptiActivityGetNumDroppedRecords");
  return CUPTI_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
