#include "device/cuda/cuda_utilities.h"

#include <array>
#include <cstring>

#include "base/util.h"
#include "device/compile/compiler.h"

namespace ugtune {
namespace {

constexpr int kUtilityThreads = 256;
constexpr int64_t kReadByABlock = 64 << 10;

constexpr std::array<std::string_view, 3> kEntries = {"ug_find", "ug_gather", "ug_read_through"};

constexpr const char* kUtilitySource = R"(
typedef unsigned long long u64;

static __device__ __forceinline__ u64 element_at(const char* buffer, u64 i, int bytes) {
  if (bytes == 4) return ((const unsigned*)buffer)[i];
  if (bytes == 2) return ((const unsigned short*)buffer)[i];
  return bytes == 1 ? ((const unsigned char*)buffer)[i] : ((const u64*)buffer)[i];
}

// A block takes one stretch. Its entry in `ends` becomes one more than the last element found.
extern "C" __global__ void ug_find(const char* buffer, u64 count, int bytes, u64 stretch, int kept, const char* before, u64 period, u64 fill, const unsigned* written, unsigned* found, u64* ends) {
  const u64 first = blockIdx.x * stretch + threadIdx.x;
  const u64 limit = (blockIdx.x + 1) * stretch < count ? (blockIdx.x + 1) * stretch : count;
  const u64 step = period == 0 ? 0 : blockDim.x % period;
  u64 phase = period == 0 ? 0 : first % period;
  u64 end = 0;
  for (u64 i = first; i < limit; i += blockDim.x) {
    const u64 old = period == 0 ? fill : element_at(before, phase, bytes);
    phase += step;
    if (phase >= period) phase -= period;
    if ((element_at(buffer, i, bytes) == old) != (kept != 0)) continue;
    const unsigned bit = 1u << i % 32;
    if (written && ((written[i / 32] & bit) != 0) != (kept != 0)) continue;
    if (found) atomicOr(found + i / 32, bit);
    end = i + 1;
  }
  if (end != 0) atomicMax(ends + blockIdx.x, end);
}

extern "C" __global__ void ug_gather(const char* buffer, int bytes, const u64* elements, u64 count, char* gathered) {
  const u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;
  for (int byte = 0; i < count && byte < bytes; ++byte)
    gathered[i * bytes + byte] = buffer[elements[i] * bytes + byte];
}

struct alignas(16) Words { u64 low, high; };

// The store never happens, but the compiler cannot know that, and so keeps the loads.
extern "C" __global__ void ug_read_through(Words* zeros, u64 count) {
  u64 any = 0;
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x) {
    const Words words = zeros[i];
    any |= words.low | words.high;
  }
  if (any != 0) zeros->low = any;
}
)";

v1::Artifact Compiled(v1::Artifact artifact) {
  Compile(artifact);
  return artifact;
}

}  // namespace

v1::Artifact UtilityKernels(const std::string& target) {
  v1::Artifact artifact;
  artifact.set_backend(v1::BACKEND_CUDA);
  artifact.set_target(target);
  artifact.set_source(kUtilitySource);
  for (const std::string_view entry : kEntries)
    artifact.add_launches()->set_entry(std::string(entry));
  return artifact;
}

GpuUtilities::GpuUtilities(Device& gpu, const Driver& driver, const std::string& target)
    : gpu_(gpu), cu_(driver), cubin_(driver, Compiled(UtilityKernels(target))) {}

template <typename... Arguments>
void GpuUtilities::Launch(std::string_view entry, int64_t blocks, Arguments... arguments) {
  std::array<void*, sizeof...(arguments)> pointers = {static_cast<void*>(&arguments)...};
  cu_.Check(cu_.cuLaunchKernel(cubin_.function(IndexOf(kEntries, entry)), blocks, 1, 1,
                               kUtilityThreads, 1, 1, 0, nullptr, pointers.data(), nullptr),
            "starting a pass over a buffer");
}

Span GpuUtilities::Scratch(int64_t bytes) {
  if (scratch_bytes_ < bytes) {
    scratch_ = gpu_.Allocate(bytes);
    scratch_bytes_ = bytes;
  }
  return {scratch_.get(), bytes};
}

std::string_view GpuUtilities::Await(Span answer) {
  cu_.Check(cu_.cuStreamSynchronize(nullptr), "inspecting a buffer");
  return gpu_.View(answer);
}

std::vector<int64_t> GpuUtilities::Find(const Scan& scan) {
  std::vector<int64_t> found(CeilDiv(scan.elements(), scan.StretchLength()));
  if (found.empty()) return found;
  const Span ends = Scratch(Count(found) * int64_t{sizeof(int64_t)});
  gpu_.Fill(ends, 0);
  uint64_t fill = 0;
  std::memset(&fill, scan.fill, scan.element_bytes);
  Launch("ug_find", Count(found), scan.buffer.data, scan.elements(), scan.element_bytes,
         scan.StretchLength(), scan.wanted == Scan::For::kKept ? 1 : 0, scan.before.data,
         scan.before.bytes / scan.element_bytes, fill, scan.written.data, scan.found.data,
         ends.data);
  std::memcpy(found.data(), Await(ends).data(), ends.bytes);
  std::erase(found, 0);
  for (int64_t& element : found) --element;
  return found;
}

std::string GpuUtilities::Gather(Span buffer, int element_bytes,
                                 const std::vector<int64_t>& elements) {
  const int64_t count = std::ssize(elements);
  if (count == 0) return "";
  const int64_t list_bytes = count * int64_t{sizeof(int64_t)};
  const Span scratch = Scratch(list_bytes + count * element_bytes);
  const Span gathered = scratch.Part(list_bytes, count * element_bytes);
  gpu_.Upload(scratch.Part(0, list_bytes), elements.data());
  Launch("ug_gather", CeilDiv(count, kUtilityThreads), buffer.data, element_bytes, scratch.data,
         count, gathered.data);
  return std::string(Await(gathered));
}

void GpuUtilities::ReadThrough(Span buffer) {
  Launch("ug_read_through", CeilDiv(buffer.bytes, kReadByABlock), buffer.data, buffer.bytes / 16);
}

}  // namespace ugtune
