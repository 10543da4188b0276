#include "device/runtime/inspector.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/parallel.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr int64_t kMostStretches = 4096;
// Most runs of this many elements have nothing to find, which a few vector operations show.
constexpr int64_t kRunLength = 256;
// Less than this is not worth starting a thread for.
constexpr int64_t kScannedByACore = 1 << 20;
constexpr int64_t kGatheredByACore = 1 << 15;

// False only if the set rules out all these elements.
bool MayHold(const Scan& scan, int64_t first, int64_t count) {
  if (scan.written.data == nullptr) return true;
  const std::string_view bits(scan.written.data + first / 8,
                              (first + count - 1) / 8 - first / 8 + 1);
  return bits.find_first_not_of(scan.wanted == Scan::For::kKept ? '\0' : '\xff') != bits.npos;
}

template <typename Bits>
bool AnyEqual(const Bits* a, const Bits* b) {
  Bits any = 0;
  for (int64_t i = 0; i < kRunLength; ++i) any |= a[i] == b[i] ? 1 : 0;
  return any != 0;
}

// Gives -1 if nothing is found.
template <typename Bits>
int64_t LastFound(const Scan& scan, int64_t first, int64_t end) {
  std::array<Bits, kRunLength> filled;
  std::memset(filled.data(), scan.fill, sizeof(filled));
  const bool kept = scan.wanted == Scan::For::kKept;
  const int64_t period = scan.before.bytes / scan.element_bytes;
  int64_t last = -1;
  for (int64_t count = 0; end > first; end -= count) {
    // A run ends at `end`, and lies within one period.
    const int64_t phase = period == 0 ? kRunLength : (end - 1) % period + 1;
    count = std::min({kRunLength, end - first, phase});
    const int64_t start = end - count;
    const Bits* now = reinterpret_cast<const Bits*>(scan.buffer.data) + start;
    const Bits* before =
        (period == 0 ? filled.data() : reinterpret_cast<const Bits*>(scan.before.data)) + phase -
        count;
    if (!MayHold(scan, start, count)) continue;
    if (kept ? count == kRunLength && !AnyEqual(now, before) : std::equal(now, now + count, before))
      continue;
    for (int64_t element = end - 1; element >= start; --element) {
      const auto bit = static_cast<char>(1 << element % 8);
      if ((now[element - start] == before[element - start]) != kept) continue;
      if (scan.written.data != nullptr && ((scan.written.data[element / 8] & bit) != 0) != kept)
        continue;
      if (scan.found.data == nullptr) return element;
      scan.found.data[element / 8] |= bit;
      last = std::max(last, element);
    }
  }
  return last;
}

}  // namespace

int64_t Scan::StretchLength() const {
  return RoundUp(std::max<int64_t>(CeilDiv(elements(), kMostStretches), 1), kRunLength);
}

std::vector<int64_t> HostInspector::Find(const Scan& scan) {
  constexpr std::array kBySize = {LastFound<uint8_t>, LastFound<uint16_t>, LastFound<uint32_t>,
                                  LastFound<uint64_t>};
  const auto last_found = kBySize.at(std::countr_zero<unsigned>(scan.element_bytes));
  const int64_t stretch = scan.StretchLength();
  std::vector<int64_t> found(CeilDiv(scan.elements(), stretch));
  ParallelPieces(
      Count(found), CeilDiv(kScannedByACore, stretch), [&](int64_t first, int64_t count) {
        for (int64_t i = first; i < first + count; ++i)
          found[i] = last_found(scan, i * stretch, std::min((i + 1) * stretch, scan.elements()));
      });
  std::erase(found, -1);
  return found;
}

std::string HostInspector::Gather(Span buffer, int element_bytes,
                                  const std::vector<int64_t>& elements) {
  std::string bytes(elements.size() * element_bytes, '\0');
  ParallelPieces(Count(elements), kGatheredByACore, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i)
      std::memcpy(&bytes[i * element_bytes], buffer.data + elements[i] * element_bytes,
                  element_bytes);
  });
  return bytes;
}

}  // namespace ugtune
