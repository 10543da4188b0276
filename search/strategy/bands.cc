#include "search/strategy/bands.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/util.h"

namespace ugtune {
namespace {

// About one vector of rows. Fewer change which loops are worth having at all.
constexpr int64_t kFewRows = 8;
constexpr int64_t kGrowth = 4;
// Nothing is timed this far above the usual size, since a range may end far above all real use.
constexpr int64_t kFarAbove = 16;

// Widest first, in `count` bands at most.
std::vector<Size> BandsOfOne(const Size& size, int64_t usual, int count) {
  const int64_t reach = std::min(size.most, kFarAbove * std::max(usual, kFewRows));
  std::vector<int64_t> ends;
  for (int64_t end = 1; 2 * end < reach; end = end == 1 ? kFewRows : end * kGrowth) {
    if (end == 1 ? size.least <= 1 : end >= 2 * size.least) ends.push_back(end);
  }
  // From the top, every other cut goes first. That above a single row goes last.
  for (int i = Count(ends) - 1; Count(ends) >= count; i = i > 2 ? i - 2 : Count(ends) - 1)
    ends.erase(ends.begin() + i);
  ends.push_back(size.most);
  std::vector<Size> bands;
  int64_t first = std::max<int64_t>(size.least, 1);
  for (const int64_t end : ends) {
    const double middle =
        std::sqrt(static_cast<double>(first) * static_cast<double>(std::min(end, reach)));
    // An odd size has the ragged edges that most have.
    const int64_t typical = usual >= first && usual <= end
                                ? usual
                                : std::min(std::llround(middle) | 1, static_cast<long long>(end));
    bands.insert(bands.begin(),
                 {size.name, end == 1 && end != size.most ? 1 : size.least, end, typical});
    first = end + 1;
  }
  return bands;
}

}  // namespace

std::vector<std::vector<Size>> BandsOf(const std::vector<Size>& sizes,
                                       const std::vector<int64_t>& usual, int most_bands) {
  std::vector<std::vector<Size>> cuts(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) cuts[i] = BandsOfOne(sizes[i], usual[i], most_bands);
  const auto count = [](const std::vector<Size>& bands) { return int64_t{Count(bands)}; };
  while (Product(Map(cuts, count)) > most_bands) {
    const auto most = std::ranges::max_element(cuts.rbegin(), cuts.rend(), {}, count);
    const auto i = cuts.rend() - most - 1;
    *most = BandsOfOne(sizes[i], usual[i], Count(*most) - 1);
  }
  std::vector<std::vector<Size>> bands = {{}};
  for (const std::vector<Size>& cut : cuts) {
    for (const std::vector<Size>& start : std::exchange(bands, {})) {
      for (const Size& band : cut) bands.emplace_back(start).push_back(band);
    }
  }
  return bands;
}

}  // namespace ugtune
