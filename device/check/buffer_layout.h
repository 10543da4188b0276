#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// A set of elements, as a Scan takes it.
using ElementSet = std::vector<uint8_t>;
int64_t ElementSetBytes(int64_t elements);
// Adds `rows`, as they lie from each of `starts`.
void AddElements(ElementSet& set, Strided rows, const std::vector<int64_t>& starts);

// Where the elements of a parameter of fixed sizes lie in its buffer. An element is numbered in
// row-major order, and its place counts elements from the buffer's start.
class BufferLayout {
 public:
  explicit BufferLayout(const Param& param);

  bool dense() const { return dense_; }
  // From the lowest element to the highest, with the gaps between.
  int64_t places() const;
  int64_t bytes() const { return places() * element_bytes_; }
  // Those before element 0, to which an argument points. Only a negative stride gives any.
  int64_t bytes_before() const { return strided_.offset * element_bytes_; }
  int64_t PlaceOf(int64_t element) const;
  // Nothing, in a gap. For an output only, whose elements never share a place.
  std::optional<int64_t> ElementAt(int64_t place) const;

  // The buffer that holds `elements`, with `gap` in its other bytes. Those that share a place are
  // made equal.
  std::vector<char> LayOut(std::vector<char>& elements, uint8_t gap) const;
  ElementSet PlacesOf(const ElementSet& elements) const;

 private:
  template <typename Visit>
  void ForEachElement(const Visit& visit) const;

  Strided strided_;
  int element_bytes_;
  bool dense_;
};

}  // namespace ugtune
