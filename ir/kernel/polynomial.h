#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace ugtune {

// A sum of products of numbered unknowns, with integer coefficients. Arithmetic is exact: a result
// that is too large is `lost`, and so is all that is made from it.
struct Polynomial {
  // The factors ascend, and no coefficient is 0.
  std::map<std::vector<int>, int64_t> terms;
  bool lost = false;

  static Polynomial Constant(int64_t value);
  static Polynomial Unknown(int id) { return {.terms = {{{id}, 1}}}; }

  int64_t constant() const { return terms.contains({}) ? terms.at({}) : 0; }
  bool IsConst() const { return !lost && (terms.empty() || terms.rbegin()->first.empty()); }
  // The greatest common divisor of the coefficients, but for the constant. 0 if it is constant.
  int64_t Step() const;
  // As first * unknown + second, where the second is free of the unknown.
  std::pair<Polynomial, Polynomial> Split(int unknown) const;
  bool operator==(const Polynomial&) const = default;
};

Polynomial operator+(Polynomial a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
Polynomial operator-(const Polynomial& a);
Polynomial operator-(Polynomial a, const Polynomial& b);
Polynomial operator+(Polynomial a, int64_t b);
Polynomial operator-(Polynomial a, int64_t b);

}  // namespace ugtune
