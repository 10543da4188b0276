// Graphs and bound arguments in the C++ library.
#include <dlfcn.h>

#include "device/runtime/device.h"
#include "tests/support/daemon_fixture.h"
#include "tests/support/layers.h"
#include "ug_tune/ug_tune.h"

namespace ugtune::test {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;

class BindTest : public DaemonFixture {
 protected:
  // The stand-in's memory is the host's, but it must know of it.
  float* Floats(const std::vector<float>& values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(float));
    char* start = memory_.emplace_back(device_->Allocate(bytes)).get();
    device_->Upload({start, bytes}, values.data());
    return reinterpret_cast<float*>(start);
  }

  ug_tune::Function Compile(const std::string& device) {
    device_ = OpenDevice(device == "cuda" ? "cuda:0" : "cpu");
    for (int i = 0; i < 2 * layers_.count; ++i)
      weights_[fmt::format("{}{}", i % 2 == 0 ? "up" : "down", i / 2)] = Floats(Layers::Weight(i));
    return ug_tune::Client().Compile(ug_tune::Kernel::FromText(layers_.Text()), {.device = device});
  }

  // `function` has its weights bound.
  void ExpectRight(const ug_tune::Function& function, int64_t rows, float gain, float* x,
                   float* y) {
    const std::vector<float> given(x, x + rows * Layers::kWidth);
    function({{x, {rows, Layers::kWidth}}, gain, y});
    EXPECT_THAT(std::vector(y, y + given.size()),
                Pointwise(FloatNear(1e-3), layers_.Expected(given, gain)));
  }
  float* Rows(int seed) { return Floats(Layers::Values(64 * Layers::kWidth, seed)); }

  const Layers layers_ = {.rows = "3 in 1..65", .constants = true};
  std::unique_ptr<Device> device_;
  std::vector<std::shared_ptr<char>> memory_;
  std::map<std::string, ug_tune::Argument> weights_;
};

TEST_F(BindTest, ABoundGraphRunsItsSetupOnceAndFollowsEachCall) {
  const ug_tune::Function whole = Compile("cpu");
  ASSERT_FALSE(whole.info().parts.empty());
  EXPECT_TRUE(whole.info().parameters[2].constant);
  const ug_tune::Function bound = whole.Bind(weights_);
  ASSERT_EQ(bound.info().parameters.size(), 3);
  EXPECT_LT(bound.WorkspaceBytesAt({1}), bound.WorkspaceBytesAt({64}));
  EXPECT_LT(bound.WorkspaceBytesAt({3}), whole.WorkspaceBytesAt({3}));
  float* const x = Rows(1);
  float* const y = Rows(2);
  ExpectRight(bound, 3, 0.25, x, y);
  ExpectRight(bound, 3, 0.125, y, x);
  std::vector<std::jthread> callers;
  for (const int64_t rows : {64, 1, 17}) {
    callers.emplace_back([&, rows, in = Rows(3), out = Rows(4)] {
      for (int i = 0; i < 20; ++i) ExpectRight(bound, rows, 0.25, in, out);
    });
  }
  callers.clear();

  // Until the last constant is bound, each call runs the setup.
  const std::vector<ug_tune::Argument> rest = {{x, {3, 8}}, 1.0, y};
  auto last = weights_.extract("down3");
  const ug_tune::Function nearly = whole.Bind(weights_);
  const std::vector<ug_tune::Argument> more = {rest[0], rest[1], last.mapped(), rest[2]};
  const size_t steps = bound.TimeSteps(rest.data(), 3).size();
  EXPECT_GT(nearly.TimeSteps(more.data(), 4).size(), steps);
  const ug_tune::Function fully = nearly.Bind({{"down3", last.mapped()}});
  EXPECT_EQ(fully.TimeSteps(rest.data(), 3).size(), steps);
  ExpectRight(fully, 2, 0.25, x, y);

  const ug_tune::Function fixed = bound.Bind({{"x", {x, {2, 8}}}, {"gain", 0.25}});
  EXPECT_TRUE(fixed.info().sizes.empty());
  EXPECT_EQ(fixed.info().parameters.at(0).shape, (std::vector<int64_t>{2, 8}));
  float* const z = Rows(5);
  fixed({z});
  EXPECT_EQ(std::vector(z, z + 16), std::vector(y, y + 16));

  const auto refused = [](const char* why) {
    return ThrowsMessage<std::invalid_argument>(HasSubstr(why));
  };
  EXPECT_THAT([&] { whole.Bind({{"w", x}}); }, refused("no parameter `w`"));
  EXPECT_THAT([&] { bound.Bind({{"up0", x}}); }, refused("`up0` is bound already"));
  EXPECT_THAT([&] { whole.Bind({{"up0", {x, {8, 16}}}}); }, refused("`up0` has the shape (8, 16)"));
  EXPECT_THAT([&] { whole.Bind({{"x", {x, {65, 8}}}}); }, refused("`T` is 65"));
  EXPECT_THAT([&] { whole.Bind({{"x", x}}); }, refused("needs a shape"));
  EXPECT_THAT([&] { fixed({x}); }, refused("`y` overlaps `x`"));
  EXPECT_THAT([&] { fixed({x, y}); }, refused("takes 1 arguments besides"));
  EXPECT_THAT([&] { bound.Serialize(); }, refused("a bound function"));
  weights_.insert(std::move(last));
  ExpectRight(ug_tune::Function::Deserialize(whole.Serialize()).Bind(weights_), 5, 0.25, x, y);
}

#ifdef UG_TUNE_STAND_INS
TEST_F(BindTest, OnAGpuItIsACudaGraphThatIsUpdatedOnlyWhereACallDiffers) {
  const ScopedVariable libraries("LD_LIBRARY_PATH", UG_TUNE_STAND_INS);
  void* driver = dlopen(UG_TUNE_STAND_INS "/libcuda.so.1", RTLD_NOW);
  ASSERT_NE(driver, nullptr) << dlerror();
  const auto calls = reinterpret_cast<int (*)(const char*)>(dlsym(driver, "CallsOfTheStandIn"));
  const ug_tune::Function bound = Compile("cuda").Bind(weights_);
  float* const x = Rows(1);
  float* const y = Rows(2);
  float* const z = Rows(3);
  ExpectRight(bound, 3, 0.25, x, y);
  const int allocations = calls("cuMemAlloc");
  ExpectRight(bound, 3, 0.25, x, y);
  EXPECT_EQ(calls("cuGraphExecKernelNodeSetParams"), 0);
  ExpectRight(bound, 3, 0.25, x, z);
  EXPECT_GT(calls("cuGraphExecKernelNodeSetParams"), 0);
  EXPECT_LE(calls("cuGraphExecKernelNodeSetParams"), calls("cuGraphAddKernelNode") / 4);
  ExpectRight(bound, 3, 0.125, x, z);
  ExpectRight(bound, 2, 0.125, x, z);
  EXPECT_EQ(calls("cuMemAlloc"), allocations);
  ExpectRight(bound, 40, 0.25, x, z);
  EXPECT_EQ(calls("cuGraphInstantiateWithFlags"), 1);
  EXPECT_EQ(calls("cuGraphLaunch"), 6);

  // The stand-in aborts if a graph is launched into a capture. The second has run no setup yet.
  const ScopedVariable capturing("UG_STAND_IN_CAPTURING", "1");
  const int synchronizations = calls("cuStreamSynchronize");
  ExpectRight(bound, 3, 0.25, x, y);
  ExpectRight(bound.Bind({}), 3, 0.25, x, z);
  EXPECT_EQ(calls("cuStreamSynchronize"), synchronizations);
}
#endif

}  // namespace
}  // namespace ugtune::test
