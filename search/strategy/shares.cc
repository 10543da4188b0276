#include "search/strategy/shares.h"

#include <cmath>

namespace ugtune {

std::vector<double> ShareSeconds(const std::vector<Prospect>& prospects, double seconds) {
  std::vector<double> shares(prospects.size());
  double total = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double weight = std::sqrt(prospects[i].saving) + 1e-9;
    if (i > 0 && seconds * weight / (total + weight) < prospects[i].least_s) continue;
    total += shares[i] = weight;
  }
  for (double& share : shares) share *= seconds / total;
  return shares;
}

}  // namespace ugtune
