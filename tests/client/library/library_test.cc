// The C++ library, as people's programs see it.
#include <dlfcn.h>

#include "device/runtime/device.h"
#include "tests/support/daemon_fixture.h"
#include "ug_tune/builder.h"

namespace ugtune::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class LibraryTest : public DaemonFixture {
 protected:
  ug_tune::Client client_;
  ug_tune::Options options_ = {.device = "cpu", .budget_s = 600, .trials = 2};
};

TEST_F(LibraryTest, BuildsTunesAndLaunchesOnTheCallersBuffers) {
  ug_tune::Builder b("shifted");
  const auto scale = b.Scalar("scale", "f16");
  const auto shift = b.Scalar("shift", "i8");
  const auto x = b.Input("x", "f32", {2, 3});
  const auto y = b.Output("y", "f32", {2});
  const auto r = b.Axis("r", 2);
  const auto c = b.Axis("c", 3);
  const auto top = b.Let("top", {r}, Reduce("max", {c}, x(r, 2 - c)));
  b.Store(y(r), -top(r) * ug_tune::Call("f32", {scale}) + ug_tune::Call("f32", {shift}) - -1.0);
  EXPECT_FALSE(client_.Lookup(b.Build(), options_));
  EXPECT_FALSE(client_.Tune(b.Build(), options_).info().cached);
  const ug_tune::Function function = *client_.Lookup(b.Build(), options_);

  std::vector<float> in = {1, 3, 2, 6, 5, 4};
  std::vector<float> out(2);
  function({0.5, -3, in.data(), out.data()});
  EXPECT_THAT(out, ElementsAre(-3.5, -5));
  const auto refuses = [&](std::initializer_list<ug_tune::Argument> arguments, const char* why) {
    EXPECT_THAT([&] { function(arguments); }, ThrowsMessage<std::invalid_argument>(HasSubstr(why)));
  };
  refuses({1, 1, in.data()}, "takes 4 arguments");
  refuses({1, 200, in.data(), out.data()}, "`shift` needs an integer that fits i8");
  refuses({1, 1, 1, out.data()}, "`x` needs a buffer");
  refuses({1, 1, in.data(), &in[5]}, "`y` overlaps `x`");
  refuses({1, 1, reinterpret_cast<char*>(in.data()) + 1, out.data()}, "multiple of 4 bytes");
  EXPECT_THAT([&] { client_.Tune(ug_tune::Kernel::FromText("kernel 1")); },
              ThrowsMessage<std::invalid_argument>(HasSubstr(":1:8:")));
}

TEST_F(LibraryTest, StartRunsTheDefaultUntilTheWinnerComes) {
  const std::string blocker = Detach(Product(50));
  const ug_tune::Function product =
      client_.Start(ug_tune::Kernel::FromFile(ProductFile(40)), options_);
  EXPECT_FALSE(product.info().tuned);
  EXPECT_FALSE(product.Wait(0));
  const std::vector<float> ones(64 * 48, 1);
  const auto run = [&] {
    std::vector<float> c(40 * 64);
    product({ones.data(), ones.data(), c.data()});
    EXPECT_THAT(c, Each(48));
  };
  run();
  Connection().CancelJob(blocker);
  while (!product.Wait(0.02)) run();
  EXPECT_TRUE(product.info().tuned);
  run();
}

TEST_F(LibraryTest, AWatcherThatThrowsEndsTheSearch) {
  options_.trials = 0;
  const auto impatient = [](const ug_tune::Progress& progress) {
    if (progress.measured > 0) throw std::logic_error("enough");
  };
  EXPECT_THROW(client_.Tune(ug_tune::Kernel::FromText(Product(40)), options_, impatient),
               std::logic_error);
  Await([] { return StateOfText(Product(40)) == v1::ENTRY_STATE_PARTIAL; });
}

// It reads what it overwrites, so it needs a workspace.
constexpr const char* kReverse =
    "kernel reverse(x: f32[4]) -> (x: f32[4]) {\naxis i: 4\nx[i] = x[3 - i]\n}";

TEST_F(LibraryTest, ThreadsGetAWorkspaceEach) {
  const ug_tune::Function reverse = client_.Tune(ug_tune::Kernel::FromText(kReverse), options_);
  ASSERT_GT(reverse.info().workspace_bytes, 0);
  std::vector<std::jthread> threads;
  for (const float first : {1, 2, 3}) {
    threads.emplace_back([&, first] {
      std::array<float, 4> x = {first, 0, 0, -first};
      for (int n = 0; n < 20'001; ++n) reverse({x.data()});
      EXPECT_THAT(x, ElementsAre(-first, 0, 0, first));
    });
  }
}

ug_tune::Kernel ReverseOfAnyLength() {
  ug_tune::Builder b("reverse");
  const auto n = b.Size("N", 4, {1, 100'000});
  const auto x = b.Input("x", "f32", {n});
  b.Output("x", "f32", {n});
  const auto i = b.Axis("i", n);
  b.Store(x(i), x(n - 1 - i));
  return b.Build();
}

TEST_F(LibraryTest, ReadsSizesAndLayoutsFromItsArguments) {
  options_.trials = 1;
  const ug_tune::Function reverse = client_.Tune(ReverseOfAnyLength(), options_);
  EXPECT_THAT(reverse.ShapeAt(0, {7}), ElementsAre(7));
  EXPECT_LT(reverse.WorkspaceBytesAt({7}), reverse.info().workspace_bytes / 100);
  std::vector<std::jthread> threads;
  for (const int64_t stride : {1, 2, 2}) {
    threads.emplace_back([&, stride] {
      for (const int64_t n : {2, 7, 99'999, 300}) {
        std::vector<float> x(n * stride);
        x[0] = 5;
        reverse({{x.data(), {n}, {stride}}});
        EXPECT_EQ(IndexOf(x, 5), (n - 1) * stride);
      }
    });
  }
  float x = 0;
  const auto refuses = [&](const ug_tune::Argument& argument, const char* why) {
    EXPECT_THAT([&] { reverse({argument}); }, ThrowsMessage<std::invalid_argument>(HasSubstr(why)));
  };
  refuses(&x, "`x` needs its shape, which gives the size `N`");
  refuses({&x, {100'000}}, "`N` is 100000 in the shape of `x`");
  refuses({&x, {1}, {1, 1}}, "`x` has 1 dimensions and 2 strides");
}

#ifdef UG_TUNE_STAND_INS
TEST_F(LibraryTest, LaunchesASliceThatAGpusAlignmentDoesNotHoldFor) {
  const ScopedVariable libraries("LD_LIBRARY_PATH", UG_TUNE_STAND_INS);
  ASSERT_NE(dlopen(UG_TUNE_STAND_INS "/libcuda.so.1", RTLD_NOW), nullptr) << dlerror();
  const std::unique_ptr<Device> gpu = OpenDevice("cuda:0");
  const ug_tune::Function reverse = client_.Start(ReverseOfAnyLength(), {.trials = 1});
  Succeeds({"cancel", "--all"});
  ASSERT_EQ(reverse.info().alignment, 16);
  const std::shared_ptr<char> memory = gpu->Allocate(16);
  gpu->Upload({memory.get(), 16}, Bytes<float>({1, 2, 3, 4}).data());
  reverse({{memory.get(), {2}}});
  reverse({{memory.get() + 4, {3}}});
  EXPECT_THAT(Values<float>({memory.get(), 16}), ElementsAre(2, 4, 3, 1));
}

TEST_F(LibraryTest, LaunchesOnTheCallersCudaStream) {
  const ScopedVariable libraries("LD_LIBRARY_PATH", UG_TUNE_STAND_INS);
  ASSERT_NE(dlopen(UG_TUNE_STAND_INS "/libcuda.so.1", RTLD_NOW), nullptr) << dlerror();
  const std::unique_ptr<Device> gpu = OpenDevice("cuda:0");
  const ug_tune::Function reverse =
      client_.Start(ug_tune::Kernel::FromText(kReverse), {.trials = 1});
  Succeeds({"cancel", "--all"});
  ASSERT_GT(reverse.info().workspace_bytes, 0);
  const std::shared_ptr<char> memory = gpu->Allocate(16);
  gpu->Upload({memory.get(), 16}, Bytes<float>({1, 2, 3, 4}).data());

  // The stand-in aborts if anything goes to another stream, or if a thread has no context.
  const ScopedVariable stream("UG_STAND_IN_STREAM", "77");
  const auto launch = [&] { reverse({memory.get()}, reinterpret_cast<void*>(77)); };
  launch();
  launch();
  std::thread(launch).join();
  // Its "GPU memory" is the host's.
  EXPECT_THAT(Values<float>({memory.get(), 16}), ElementsAre(4, 3, 2, 1));
}
#endif

}  // namespace
}  // namespace ugtune::test
