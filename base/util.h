#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iterator>
#include <vector>

namespace ugtune {

// Rounds toward minus infinity. The divisor must be positive, here and below.
constexpr int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// SplitMix64's finalizer: the same bits on every platform, which std::hash does not promise.
constexpr uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}
constexpr uint64_t Mix(uint64_t a, uint64_t b) { return Mix(Mix(a) ^ b); }

template <typename Range, typename T>
bool Contains(const Range& range, const T& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

// The position of `value`, or -1.
template <typename Range, typename T>
int IndexOf(const Range& range, const T& value) {
  const auto found = std::find(std::begin(range), std::end(range), value);
  return found == std::end(range) ? -1 : static_cast<int>(found - std::begin(range));
}

template <typename T>
void AddUnique(std::vector<T>& list, const T& value) {
  if (!Contains(list, value)) list.push_back(value);
}

template <typename T>
void Append(std::vector<T>& list, std::vector<T> more) {
  list.insert(list.end(), std::make_move_iterator(more.begin()),
              std::make_move_iterator(more.end()));
}

template <typename A, typename B>
bool Intersects(const A& a, const B& b) {
  return std::ranges::find_first_of(a, b) != std::end(a);
}

// What `make` gives for each item, in order.
template <typename Range, typename Make>
auto Map(Range&& range, const Make& make) {
  std::vector<std::decay_t<decltype(std::invoke(make, *std::begin(range)))>> results;
  results.reserve(std::size(range));
  for (auto& item : range) results.push_back(std::invoke(make, item));
  return results;
}

template <typename T, typename Test>
std::vector<T> Filter(std::vector<T> list, const Test& keep) {
  std::erase_if(list, std::not_fn(keep));
  return list;
}

// Or INT64_MAX, if that overflows.
inline int64_t Product(const std::vector<int64_t>& sizes) {
  if (Contains(sizes, 0)) return 0;
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) return INT64_MAX;
  }
  return product;
}

// A size as a signed number, since ids and extents are signed.
template <typename Range>
int Count(const Range& range) {
  return static_cast<int>(std::size(range));
}

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};

class Stopwatch {
 public:
  double Seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ugtune
