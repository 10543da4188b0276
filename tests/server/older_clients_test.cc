// The first release's clients list no targets, and refuse or misread any that it did not have.
#include "tests/support/daemon_fixture.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

TEST(BestTargetTest, IsTheNewestThatTheDeviceRunsAndTheClientLaunches) {
  const auto listing = ListingNewerTargets<v1::Options>();
  for (const auto& [own, older] : std::map<std::string, std::string>{{"sm_90a", "sm_90"},
                                                                     {"sm_90", "sm_90"},
                                                                     {"sm_120", "sm_120"},
                                                                     {"avx2", "avx2"},
                                                                     {"avxvnni", "avx2"},
                                                                     {"avx512vnni", "avx512"},
                                                                     {"amx", "avx512bf16"},
                                                                     {"neon", "portable"},
                                                                     {"neondot", "portable"}}) {
    EXPECT_EQ(BestTarget(own), older);
    EXPECT_EQ(BestTarget(own, listing), own);
  }
  const auto without_tiles = [](Features needs) { return !Includes(needs, kAmx); };
  EXPECT_EQ(BestTarget("amx", ListingNewerTargets<v1::Options>(without_tiles)), "avx512bf16");
  v1::Options some;
  some.add_launchable_targets("neon");
  some.add_launchable_targets("of_a_later_release");
  EXPECT_EQ(BestTarget("neondot", some), "neon");
}

class OlderClientTest : public DaemonFixture {
 protected:
  v1::TuneRequest Asking(const v1::Options& options) const {
    v1::TuneRequest request = Request(text_, 1);
    request.set_device(device_);
    *request.mutable_options() = options;
    return request;
  }
  v1::Result Tune(const v1::Options& options) {
    return daemon().Tune(Asking(options), [](const v1::Progress&) {}).result();
  }
  v1::LookupResponse::Answer Lookup(const v1::Options& options) {
    v1::LookupRequest request;
    *request.add_kernels() = Asking(options).kernel();
    request.set_device(device_);
    *request.mutable_options() = options;
    return daemon().Lookup(request).answers(0);
  }
  v1::Artifact Compile(const v1::Options& options, const std::string& target = "",
                       const std::string& schedule = "") {
    v1::CompileRequest request;
    v1::Build& build = *request.mutable_build();
    *build.mutable_kernel() = Asking(options).kernel();
    build.set_device(device_);
    build.set_target(target);
    *build.mutable_options() = options;
    if (!schedule.empty()) build.mutable_schedule()->set_text(schedule);
    return daemon().Compile(request).artifact();
  }
  Connection& daemon() { return connection_ ? *connection_ : connection_.emplace(); }

  static bool HasTensorMaps(const v1::Artifact& artifact) {
    return std::ranges::any_of(artifact.launches(), [](const v1::Launch& launch) {
      return std::ranges::any_of(launch.arguments(), &v1::Argument::has_tensor_map);
    });
  }

  // With the newer client's winner in the cache first, and then again from an import.
  void ExpectEachGetsItsOwn(const std::string& own, const std::string& older) {
    EXPECT_EQ(Tune(newer_).artifact().target(), own);
    const auto expect_launchable = [&](const v1::Artifact& artifact) {
      EXPECT_EQ(artifact.target(), older);
      EXPECT_FALSE(artifact.binary().empty());
      EXPECT_FALSE(HasTensorMaps(artifact));
    };
    EXPECT_EQ(Lookup({}).has_result(), own == older);
    expect_launchable(Compile({}));
    const std::string exported = daemon().ExportEntries({});
    Succeeds({"cache", "rm", "--all"});
    daemon().ImportEntries(exported, "exported", false);
    expect_launchable(Compile({}));
    expect_launchable(Tune({}).artifact());
    expect_launchable(Lookup({}).result().artifact());
    EXPECT_EQ(Compile(newer_).target(), own);
    EXPECT_EQ(Lookup(newer_).result().artifact().target(), own);
    expect_launchable(Compile({}));

    // These do not know their caller's targets.
    v1::ListEntriesRequest listing;
    listing.set_details(true);
    for (const v1::ListEntriesResponse list = daemon().ListEntries(listing);
         const v1::Entry& entry : list.entries())
      EXPECT_FALSE(entry.result().has_artifact());
    v1::TuneRequest again = Asking(newer_);
    again.set_force(true);
    again.set_detach(true);
    const v1::WatchJobResponse watched =
        daemon().WatchJob(daemon().Tune(again, nullptr).job().id(), [](const v1::Progress&) {});
    EXPECT_TRUE(watched.has_result());
    EXPECT_FALSE(watched.result().has_artifact());
  }

  const v1::Options newer_ = ListingNewerTargets<v1::Options>();
  std::string device_ = "cpu";
  std::string text_ =
      "kernel p(a: bf16[128, 128], b: bf16[128, 128]) -> (c: f32[128, 128]) {\n"
      "axis i: 128, j: 128, k: 128\nc[i, j] = sum[k](f32(a[i, k]) * f32(b[j, k]))\n}\n";
  std::optional<Connection> connection_;
};

TEST_F(OlderClientTest, GetsATargetThatItKnowsOnThisCpu) {
  const std::string own = DescribeDevices("cpu")[0].target();
  ExpectEachGetsItsOwn(own, BestTarget(own));
}

TEST_F(OlderClientTest, IsRefusedANewerTargetThatItNames) {
  device_ = "auto";
  for (const char* target : {"sm_90a", "avxvnni", "avx512vnni", "amx", "neon", "neondot"})
    EXPECT_THAT(ErrorOf([&] { Compile({}, target); }), HasSubstr("cannot launch code for"));
  device_ = "emu:sm_90a";
  EXPECT_THAT(ErrorOf([&] { Compile({}); }), HasSubstr("upgrade it, or ask for sm_90."));
  EXPECT_EQ(Compile(newer_).target(), "sm_90a");
}

#ifdef UG_TUNE_STAND_INS
class OlderClientOnHopperTest : public OlderClientTest {
 protected:
  OlderClientOnHopperTest() {
    device_ = "cuda";
    AssumeCeilings(device_);
    Start({"--trial-timeout", "300"});  // The stand-in is an emulator.
  }

  ScopedVariable libraries_{"LD_LIBRARY_PATH", UG_TUNE_STAND_INS};
};

TEST_F(OlderClientOnHopperTest, GetsTensorCoresAndNoTensorMaps) {
  ExpectEachGetsItsOwn("sm_90a", "sm_90");
  EXPECT_THAT(Compile({}).source(), HasSubstr("mma.sync"));
  EXPECT_TRUE(HasTensorMaps(Compile(newer_)));

  v1::TuneRequest named = Asking({});
  named.set_target("sm_90a");
  EXPECT_THAT(ErrorOf([&] { daemon().Tune(named, nullptr); }), HasSubstr("cannot launch"));
  named.set_omit_artifact(true);
  EXPECT_THAT(daemon().Tune(named, nullptr).result().device(), HasSubstr("sm_90a"));
}

TEST_F(OlderClientOnHopperTest, ItsWinnerIsTheNewerTargetsStart) {
  Tune({});
  EXPECT_EQ(Lookup(newer_).state(), v1::ENTRY_STATE_STALE);
  const std::string exported = daemon().ExportEntries({});
  EXPECT_EQ(Compile(newer_, "", exported).target(), "sm_90a");
  EXPECT_NE(Tune(newer_).ended_by(), "confirmed");

  // That of an earlier release is held against the default, and no more.
  Succeeds({"cache", "rm", "--all"});
  daemon().ImportEntries(exported, "exported", false);
  const v1::Result confirmed = Tune(newer_);
  EXPECT_EQ(confirmed.ended_by(), "confirmed");
  EXPECT_EQ(confirmed.artifact().target(), "sm_90a");
}

TEST_F(OlderClientOnHopperTest, TheCommandLineCanAskForTheOlderTarget) {
  const std::string file = Write("p.ug", text_);
  EXPECT_EQ(Json({"devices"}).at(0)["target"], "sm_90a");
  EXPECT_EQ(Json({"tune", file, "--target", "sm_90", "--trials", "1"}).at(0)["device"],
            "cuda: Stand-in GPU, sm_90");
  EXPECT_EQ(Lookup({}).state(), v1::ENTRY_STATE_COMPLETE);
  EXPECT_THAT(Fails(1, {"tune", file, "--target", "sm_80"}),
              HasSubstr("no device here runs sm_80"));
}
#endif

}  // namespace
}  // namespace ugtune::test
