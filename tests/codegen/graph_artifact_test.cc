#include "codegen/graph_artifact.h"

#include <random>

#include "device/runtime/steps.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

std::vector<Size> GraphRows() { return {{"T", 0, 300, 16}}; }

// Each step has every buffer that is live at it. All run one part, with this much workspace.
v1::Artifact GraphOfLifetimes(const std::vector<Graph::Buffer>& buffers,
                              const std::vector<Interval>& lifetimes, int steps) {
  Graph graph = {.buffers = buffers, .steps = std::vector<Graph::Step>(steps)};
  for (int i = 0; i < Count(buffers); ++i) {
    for (int64_t step = lifetimes[i].min; step <= lifetimes[i].max; ++step)
      graph.steps[step].arguments.push_back({Graph::Argument::Kind::kBuffer, i});
  }
  v1::Artifact part;
  part.set_workspace_bytes(512);
  return JoinParts(OutlineOf(graph, GraphRows()), {part});
}

Formula BytesForRows(int64_t each) {
  return Formula::Apply(Op::kMul, Formula::OfSize(0), Formula::Constant(each));
}

TEST(GraphArtifactTest, BuffersThatAreLiveTogetherShareNoByteAtAnySize) {
  for (int seed = 0; seed < PropertyRuns(60); ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    constexpr int kSteps = 24;
    std::vector<Graph::Buffer> buffers;
    std::vector<Interval> lifetimes;
    for (int i = 0; i < 30; ++i) {
      const Formula rows = BytesForRows(1 + below(200));
      const std::array lengths = {Formula::Constant(below(4000)), rows,
                                  Formula::Apply(Op::kMul, rows, Formula::OfSize(0)),
                                  Formula::Apply(Op::kSub, Formula::Constant(60000), rows)};
      const bool kept = below(8) == 0;
      buffers.push_back({"", lengths[kept ? 0 : below(4)], kept});
      const int64_t first = kept ? 0 : below(kSteps);
      lifetimes.push_back({first, kept ? kSteps - 1 : first + below(kSteps - first)});
    }
    const v1::Artifact artifact = GraphOfLifetimes(buffers, lifetimes, kSteps);
    StepPlan plan(artifact, false);
    for (const int64_t rows : {0, 1, 16, 77, 300}) {
      plan.Resize(std::array{rows});
      ASSERT_LE(plan.workspace_bytes(), artifact.workspace_bytes());
      const std::shared_ptr<char> memory(new char[plan.workspace_bytes()],
                                         [](char* p) { delete[] p; });
      plan.Bind({.workspace = {memory.get(), plan.workspace_bytes()}});
      for (const StepPlan::Step& step : plan.steps()) {
        std::vector<Span> spans = Filter(step.bindings.params, [](Span s) { return s.bytes > 0; });
        spans.push_back(step.bindings.workspace);
        std::ranges::sort(spans, {}, &Span::data);
        int64_t end = 0;
        for (const Span span : spans) {
          const int64_t start = span.data - memory.get();
          ASSERT_TRUE(start >= end && start % 256 == 0) << "seed " << seed << ", T = " << rows;
          end = start + span.bytes;
        }
        ASSERT_LE(end, plan.workspace_bytes());
      }
    }
  }
}

TEST(GraphArtifactTest, AChainTakesTwoBuffersAtTheCallsSizesAndGrowsLinearly) {
  constexpr int kSteps = 2000;
  std::vector<Interval> lifetimes;
  for (int step = 0; step + 1 < kSteps; ++step) lifetimes.push_back({step, step + 1});
  const v1::Artifact artifact = GraphOfLifetimes(
      std::vector<Graph::Buffer>(lifetimes.size(), {"", BytesForRows(1024)}), lifetimes, kSteps);
  for (const int64_t rows : {1, 16, 300})
    EXPECT_EQ(WorkspaceBytes(artifact, std::array{rows}), 2 * 1024 * rows + 512);
  for (const v1::Artifact::Intermediate& buffer : artifact.intermediates())
    ASSERT_LE(buffer.above_size(), 2);
}

}  // namespace
}  // namespace ugtune::test
