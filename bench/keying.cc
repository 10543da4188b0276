// Times reading and keying generated kernels of growing size, in several patterns; and the
// largest kernel of each .ug file that is given.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/files.h"
#include "base/util.h"
#include "ir/canonical/program.h"
#include "ir/notation/notation.h"

namespace ugtune {
namespace {

constexpr int kBuffers = 24;
constexpr double kTargetMs = 5;

std::string Load(int n) { return fmt::format("b{}[i * 64 + j + {}]", n % kBuffers, n / kBuffers); }

// Gives statement `n`'s value from the read of an earlier one.
using Pattern = std::function<std::string(int n, const std::function<std::string(int)>& read)>;

std::string KernelText(const Pattern& pattern, int statements) {
  std::vector<std::string> params;
  params.reserve(kBuffers);
  for (int n = 0; n < kBuffers; ++n) params.push_back(fmt::format("b{}: f32[1000000]", n));
  std::string text = fmt::format("kernel k({}) -> (y: f32[64, 64]) {{\n  axis i: 64, j: 64, r: 8\n",
                                 fmt::join(params, ", "));
  const auto read = [&](int n) { return n < statements ? fmt::format("t{}[i, j]", n) : Load(n); };
  for (int n = statements - 1; n >= 0; --n)
    text += fmt::format("  t{}[i, j] = {}\n", n, pattern(n, read));
  return text + "  y[i, j] = t0[i, j]\n}\n";
}

// The smallest such kernel with this many distinct nodes.
std::string WithNodes(const Pattern& pattern, int nodes) {
  int low = 0;
  int high = nodes / 2;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (ParseNotation(KernelText(pattern, middle))[0].pool->size() >= nodes ? high : low) = middle;
  }
  return KernelText(pattern, high);
}

double MedianMs(const std::string& text) {
  std::vector<double> times;
  for (int run = 0; run < 21; ++run) {
    const Stopwatch clock;
    Canonicalize(ParseNotation(text)[0]);
    times.push_back(clock.Seconds() * 1e3);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void ReportLargest(const char* path) {
  const std::vector<Kernel> kernels = ParseNotation(ReadFile(path));
  const Kernel& largest = *std::ranges::max_element(
      kernels, {}, [](const Kernel& kernel) { return kernel.pool->size(); });
  fmt::print("{}: {} nodes, {:.1f} ms\n", largest.name, largest.pool->size(),
             MedianMs(PrintKernel(largest)));
}

int Report() {
  const std::vector<std::pair<std::string, Pattern>> patterns = {
      {"a tree",
       [](int n, const auto& read) {
         return fmt::format("{} * {} + exp({}) * {}.5", read(2 * n + 1), Load(n), read(2 * n + 2),
                            n);
       }},
      {"shared values",
       [](int n, const auto& read) {
         const int below = n + 1 + n / 8;
         return fmt::format("max({0}, {1}) * {0} - {2} * {3}.5", read(below), read(below + 1),
                            read(2 * n + 2), n);
       }},
      {"masks and divisions",
       [](int n, const auto& read) {
         return fmt::format(
             "{} + {} + select((i + j * 131) % 130 < {}, pad(b{}[(i + j * 131) % 130 + {}], 0), 0)",
             read(2 * n + 1), read(2 * n + 2), 9 + n % 99, n % kBuffers, n);
       }},
      {"reductions", [](int n, const auto& read) {
         return fmt::format("{} * {} + sum[r](b{}[i * 8 + r + {}] * {})", read(2 * n + 1),
                            read(2 * n + 2), n % kBuffers, n, Load(n));
       }}};
  fmt::print("| Pattern | 1,400 nodes | 14,000 nodes | Ratio |\n| --- | --- | --- | --- |\n");
  bool met = true;
  for (const auto& [name, pattern] : patterns) {
    const double small = MedianMs(WithNodes(pattern, 1400));
    const double large = MedianMs(WithNodes(pattern, 14000));
    fmt::print("| {} | {:.1f} ms | {:.0f} ms | {:.1f} |\n", name, small, large, large / small);
    std::fflush(stdout);
    met &= small < kTargetMs;
  }
  return met ? 0 : 1;
}

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  for (int i = 1; i < argc; ++i) ugtune::ReportLargest(argv[i]);
  return ugtune::Report();
}
