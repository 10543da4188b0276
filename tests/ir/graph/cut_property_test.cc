#include <optional>

#include "tests/ir/graph/part_by_part.h"
#include "tests/ir/graph/random_graph.h"
#include "tests/support/random_kernel.h"
#include "tests/support/random_run_time_kernel.h"

namespace ugtune::test {
namespace {

std::vector<int64_t> SomeSizes(const Kernel& kernel, int seed) {
  return Map(kernel.sizes, [&](const Size& size) {
    return std::min(size.least + static_cast<int64_t>(Mix(++seed) % 5), size.most);
  });
}

// Where T may be 0, the notation cannot prove every read.
std::optional<Kernel> Accepted(const RandomGraph& graph) {
  try {
    return graph.Read();
  } catch (const Error&) {
    return std::nullopt;
  }
}

TEST(CutPropertyTest, RandomModelsEqualTheirParts) {
  const int runs = PropertyRuns(150);
  int cut = 0;
  for (int seed = 0; seed < runs && !HasFailure(); ++seed) {
    const RandomGraph graph(seed);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, graph.Text()));
    const std::optional<Kernel> kernel = Accepted(graph);
    if (!kernel) continue;
    ++cut;
    EXPECT_NO_THROW(ExpectCutRight(*kernel, SomeSizes(*kernel, seed)));
  }
  EXPECT_GT(cut, runs * 9 / 10);
}

TEST(CutPropertyTest, RandomKernelsEqualTheirParts) {
  for (int seed = 0; seed < PropertyRuns(60) && !HasFailure(); ++seed) {
    const std::string text = RandomKernel(seed, seed % 3);
    SCOPED_TRACE(text);
    EXPECT_NO_THROW(ExpectCutRight(Parse(text)));
    const RandomRunTimeKernel varying(seed);
    SCOPED_TRACE(varying.text);
    const Kernel kernel = varying.Read();
    EXPECT_NO_THROW(ExpectCutRight(kernel, SomeSizes(kernel, seed)));
  }
}

TEST(CutPropertyTest, CompiledPartsGiveTheWholeItsResults) {
  const PartRunner compiled = [](const Kernel& part, Memories memories,
                                 const std::vector<int64_t>& sizes) {
    return Execute(part, RunnableCpuTargets()[0], std::move(memories), {}, sizes);
  };
  for (int seed = 1000; seed < 1000 + PropertyRuns(4) && !HasFailure(); ++seed) {
    const RandomGraph graph(seed);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, graph.Text()));
    const std::optional<Kernel> kernel = Accepted(graph);
    if (!kernel) continue;
    EXPECT_NO_THROW(ExpectCutRight(*kernel, SomeSizes(*kernel, seed), compiled));
  }
}

}  // namespace
}  // namespace ugtune::test
