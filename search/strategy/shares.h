#pragma once

#include <vector>

namespace ugtune {

// A search that a shared budget could go to.
struct Prospect {
  double saving = 0;   // What it may gain, in any unit.
  double least_s = 0;  // A shorter search would try nothing.
};

// The seconds for each of them, which are in order of falling savings. A search gains less with
// each second, so shares go by the square roots of the savings. The last ones get 0 where their
// shares would be too short. The first always gets its share.
std::vector<double> ShareSeconds(const std::vector<Prospect>& prospects, double seconds);

}  // namespace ugtune
