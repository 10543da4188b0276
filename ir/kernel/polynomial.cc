#include "ir/kernel/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "ir/kernel/limits.h"

namespace ugtune {
namespace {

// A flat index has about two terms for each dimension.
constexpr size_t kMostTerms = 4 * kMostRank;

void AddProduct(Polynomial& sum, const std::vector<int>& factors, __int128 coefficient) {
  int64_t& entry = sum.terms[factors];
  coefficient += entry;
  sum.lost |= coefficient < -INT64_MAX || coefficient > INT64_MAX ||
              factors.size() > size_t{kMostRank} || sum.terms.size() > kMostTerms;
  entry = static_cast<int64_t>(coefficient);
  if (entry == 0) sum.terms.erase(factors);
  if (sum.lost) sum.terms.clear();
}

}  // namespace

Polynomial Polynomial::Constant(int64_t value) {
  Polynomial constant;
  AddProduct(constant, {}, value);
  return constant;
}

int64_t Polynomial::Step() const {
  int64_t step = 0;
  for (const auto& [factors, coefficient] : terms)
    step = factors.empty() ? step : std::gcd(step, coefficient);
  return step;
}

std::pair<Polynomial, Polynomial> Polynomial::Split(int unknown) const {
  std::pair<Polynomial, Polynomial> parts = {{.lost = lost}, {.lost = lost}};
  for (const auto& [factors, coefficient] : terms) {
    std::vector<int> others = factors;
    const auto found = std::ranges::find(others, unknown);
    Polynomial& part = found != others.end() ? parts.first : parts.second;
    if (found != others.end()) others.erase(found);
    part.terms[others] = coefficient;
  }
  return parts;
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  if (b.lost) return b;
  for (const auto& [factors, coefficient] : b.terms) AddProduct(a, factors, coefficient);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product = {.lost = a.lost || b.lost};
  for (const auto& [left, x] : a.terms) {
    for (const auto& [right, y] : b.terms) {
      std::vector<int> factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      AddProduct(product, factors, __int128{x} * y);
      if (product.lost) return product;
    }
  }
  return product;
}

Polynomial operator-(const Polynomial& a) { return a * Polynomial::Constant(-1); }
Polynomial operator-(Polynomial a, const Polynomial& b) { return std::move(a) + -b; }
Polynomial operator+(Polynomial a, int64_t b) { return std::move(a) + Polynomial::Constant(b); }
Polynomial operator-(Polynomial a, int64_t b) { return std::move(a) - Polynomial::Constant(b); }

}  // namespace ugtune
