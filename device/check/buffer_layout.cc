#include "device/check/buffer_layout.h"

#include <cstring>
#include <utility>

#include "base/util.h"
#include "ir/kernel/layout.h"
#include "ir/reference/reference.h"

namespace ugtune {
namespace {

void StepPoint(std::vector<int64_t>& point, const std::vector<int64_t>& extents) {
  for (int i = Count(point) - 1; i >= 0 && ++point[i] == extents[i]; --i) point[i] = 0;
}

}  // namespace

int64_t ElementSetBytes(int64_t elements) { return CeilDiv(elements, 32) * 4; }

void AddElements(ElementSet& set, Strided rows, const std::vector<int64_t>& starts) {
  if (rows.count() == 0) return;
  const std::vector<int> order = rows.Significance();
  const int64_t length = order.empty() ? 1 : std::exchange(rows.extents[order.back()], 1);
  const int64_t stride = order.empty() ? 1 : rows.strides[order.back()];
  std::vector<int64_t> point(rows.extents.size());
  for (int64_t n = rows.count(); n > 0; --n, StepPoint(point, rows.extents)) {
    const int64_t first = rows.ElementAt(point);
    for (const int64_t start : starts) {
      for (int64_t element = start + first, left = length; left > 0;) {
        const int run = stride == 1 && element % 8 == 0 && left >= 8 ? 8 : 1;
        set[element / 8] |= run == 8 ? 0xff : 1 << element % 8;
        element += run * stride;
        left -= run;
      }
    }
  }
}

BufferLayout::BufferLayout(const Param& param)
    : strided_(LayoutOf(param)), element_bytes_(SizeOf(param.type)), dense_(param.strides.empty()) {
  if (strided_.count() > 0) strided_.offset = -strided_.Span().min;
}

int64_t BufferLayout::places() const { return strided_.count() == 0 ? 0 : strided_.Span().max + 1; }

int64_t BufferLayout::PlaceOf(int64_t element) const {
  return dense_ ? element : strided_.ElementAt(PointAt(strided_.extents, element));
}

std::optional<int64_t> BufferLayout::ElementAt(int64_t place) const {
  if (dense_) return place;
  const std::optional<std::vector<int64_t>> point = strided_.PointOf(place);
  if (!point) return std::nullopt;
  int64_t element = 0;
  for (size_t i = 0; i < point->size(); ++i) element = element * strided_.extents[i] + (*point)[i];
  return element;
}

template <typename Visit>
void BufferLayout::ForEachElement(const Visit& visit) const {
  std::vector<int64_t> point(strided_.extents.size());
  const int64_t count = strided_.count();
  for (int64_t element = 0; element < count; ++element, StepPoint(point, strided_.extents))
    visit(element, strided_.ElementAt(point));
}

std::vector<char> BufferLayout::LayOut(std::vector<char>& elements, uint8_t gap) const {
  const int size = element_bytes_;
  std::vector<char> buffer(bytes(), static_cast<char>(gap));
  ForEachElement([&](int64_t element, int64_t place) {
    std::memcpy(&buffer[place * size], &elements[element * size], size);
  });
  if (strided_.IsNested()) return buffer;
  ForEachElement([&](int64_t element, int64_t place) {
    std::memcpy(&elements[element * size], &buffer[place * size], size);
  });
  return buffer;
}

ElementSet BufferLayout::PlacesOf(const ElementSet& elements) const {
  if (dense_) return elements;
  ElementSet set(ElementSetBytes(places()));
  ForEachElement([&](int64_t element, int64_t place) {
    set[place / 8] |= (elements[element / 8] >> element % 8 & 1) << place % 8;
  });
  return set;
}

}  // namespace ugtune
