#include "search/space/shape/knobs.h"

#include <cmath>

#include "base/util.h"

namespace ugtune {

int64_t Knobs::Pick(const std::string& name, std::vector<int64_t> options, int64_t usual) {
  std::ranges::sort(options);
  options.erase(std::unique(options.begin(), options.end()), options.end());
  if (options.size() == 1) return options[0];

  const std::string full_name = scope_ + name;
  if (seed_ && !given_.contains(full_name) && !given_.contains(name))
    given_[full_name] = options[Mix(*seed_, asked_.size()) % options.size()];
  auto given = given_.find(full_name);
  if (given == given_.end()) given = given_.find(name);
  const auto wanted = static_cast<double>(given == given_.end() ? usual : given->second);
  const int64_t value = std::ranges::min(options, {}, [&](int64_t option) {
    return std::fabs(std::log((static_cast<double>(option) + 0.5) / (std::max(wanted, 0.0) + 0.5)));
  });
  asked_.push_back({full_name, std::move(options), value});
  return value;
}

std::vector<int64_t> PowersOfTwo(int64_t most) {
  std::vector<int64_t> powers = {1};
  while (powers.back() <= most / 2) powers.push_back(powers.back() * 2);
  return powers;
}

std::vector<int64_t> UpTo(const std::vector<int64_t>& options, int64_t most) {
  return Filter(options, [&](int64_t option) { return option <= std::max(most, options[0]); });
}

}  // namespace ugtune
