#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace ugtune::test {

// A small network that is large enough to be a graph: equal layers of a norm and two products.
// Its arguments are x, gain, then each layer's `up` and `down`, and y. T is its number of rows.
struct Layers {
  static constexpr int64_t kWidth = 8;
  static constexpr int64_t kHidden = 16;

  int count = 4;
  std::string rows = "3";  // What follows `size T =`.
  bool constants = false;

  std::string Text() const {
    std::string parameters;
    std::string body;
    for (int i = 0; i < count; ++i) {
      parameters +=
          fmt::format(", {1}up{0}: f32[H, C], {1}down{0}: f32[C, H]", i, constants ? "const " : "");
      body += fmt::format(
          "n{0}[t] = sum[c]({1}[t, c] * {1}[t, c])\n"
          "h{0}[t, j] = tanh(sum[c]({1}[t, c] * up{0}[j, c]) / sqrt(n{0}[t] + 1))\n"
          "top{0}[c] = max[j](down{0}[c, j])\n"
          "{2}[t, c] = {1}[t, c] + gain * (sum[j](h{0}[t, j] * down{0}[c, j]) + top{0}[c])\n",
          i, i == 0 ? "x" : fmt::format("x{}", i),
          i + 1 == count ? "y" : fmt::format("x{}", i + 1));
    }
    return fmt::format(
        "size T = {}\nsize C = {}, H = {}\n"
        "kernel net(x: f32[T, C], gain: f32{}) -> (y: f32[T, C]) {{\naxis t: T, c: C, j: H\n{}}}\n",
        rows, kWidth, kHidden, parameters, body);
  }

  static std::vector<float> Values(int64_t elements, int seed) {
    std::vector<float> values(elements);
    for (int64_t i = 0; i < elements; ++i)
      values[i] = std::sin(static_cast<float>(i * (seed + 2) + seed));
    return values;
  }
  // Each layer's `up`, and then its `down`.
  static std::vector<float> Weight(int number) { return Values(kWidth * kHidden, number + 10); }

  std::vector<float> Expected(std::vector<float> x, float gain) const {
    for (int layer = 0; layer < count; ++layer) {
      const std::vector<float> up = Weight(2 * layer);
      const std::vector<float> down = Weight(2 * layer + 1);
      for (float* row = x.data(); row != x.data() + x.size(); row += kWidth) {
        double squares = 1;
        for (int c = 0; c < kWidth; ++c) squares += row[c] * row[c];
        std::vector<double> hidden(kHidden);
        for (int j = 0; j < kHidden; ++j) {
          for (int c = 0; c < kWidth; ++c) hidden[j] += row[c] * up[j * kWidth + c];
          hidden[j] = std::tanh(hidden[j] / std::sqrt(squares));
        }
        for (int c = 0; c < kWidth; ++c) {
          double sum = 0;
          float top = -INFINITY;
          for (int j = 0; j < kHidden; ++j) {
            sum += hidden[j] * down[c * kHidden + j];
            top = std::fmax(top, down[c * kHidden + j]);
          }
          row[c] += static_cast<float>(gain * (sum + top));
        }
      }
    }
    return x;
  }
};

}  // namespace ugtune::test
