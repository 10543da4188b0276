#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/reference/reference.h"

// Chooses the elements of a large output that are compared with the reference.
namespace ugtune {

struct Expectation {
  int64_t element = 0;
  std::vector<Bounded> outcomes;  // Any of them is right.
};

// A box of points, each of which stands for one element that a statement writes.
struct WrittenBox {
  std::vector<int64_t> extents;
  std::function<Expectation(Reference& reference, const std::vector<int64_t>& point)> expect;
  // A dimension along which more points cost little, as in a row of a scan; or -1.
  int cheap_dim = -1;
  bool uneven = false;  // Data decides what each point costs.
};

// Every point if `work` of the reference's is enough, else the corners, the edges and a spread of
// the rest. It uses all cores, and the result does not depend on them.
std::vector<Expectation> SampleBox(Reference& reference, const WrittenBox& box, uint64_t seed,
                                   int64_t work);

}  // namespace ugtune
