#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/runtime/device.h"

namespace ugtune {

// A comparison of each element of a buffer with what was there before a run. A set of elements is
// a bit for each, from the lowest bit of the first byte, in a whole number of 32-bit words.
struct Scan {
  enum class For {
    kKept,     // An element in `written` that is as it was.
    kChanged,  // An element outside `written` that is not.
  };

  For wanted = For::kChanged;
  Span buffer;
  int element_bytes = 1;
  Span before;       // The elements that the buffer repeated. If there are none,
  uint8_t fill = 0;  // it was filled with this.
  Span written;      // If there is no such set, any element can be found.
  Span found;        // If there is such a set, every element that is found is added to it.

  int64_t elements() const { return buffer.bytes / element_bytes; }
  // The elements are split into a few thousand stretches at most, of a multiple of 256 each.
  int64_t StretchLength() const;
};

// Looks at a device's buffers where they lie, so that only small answers reach the host.
class Inspector {
 public:
  virtual ~Inspector() = default;

  // The last element that is found in each stretch, if any, in ascending order.
  virtual std::vector<int64_t> Find(const Scan& scan) = 0;
  // These elements, end to end.
  virtual std::string Gather(Span buffer, int element_bytes,
                             const std::vector<int64_t>& elements) = 0;
};

// For memory that is the host's. It uses all cores.
class HostInspector : public Inspector {
 public:
  std::vector<int64_t> Find(const Scan& scan) override;
  std::string Gather(Span buffer, int element_bytes, const std::vector<int64_t>& elements) override;
};

}  // namespace ugtune
