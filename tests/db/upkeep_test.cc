// Listing and removing entries, and what happens when the file or a row is not as it was left.
#include <grpcpp/grpcpp.h>

#include "tests/support/daemon_fixture.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

class UpkeepTest : public DaemonFixture {
 protected:
  static std::string Scaling(const std::string& name, int size) {
    return fmt::format(
        "kernel {0}(x: f32[{1}]) -> (y: f32[{1}]) {{\naxis i: {1}\ny[i] = 2 * x[i]\n}}\n", name,
        size);
  }

  // An export with one entry for each kernel.
  static std::string ExportOf(const std::vector<std::string>& kernels, double time_us = 1) {
    std::string text = R"({"format":"ug-tune cache","version":1})"
                       "\n";
    for (const std::string& kernel : kernels) {
      const nlohmann::json line = {{"kernel", kernel},
                                   {"schedule", ""},
                                   {"device", "cpu: other"},
                                   {"options", "align=1"},
                                   {"time_us", time_us}};
      text += line.dump() + "\n";
    }
    return text;
  }

  static void ImportScalings(int count) {
    std::vector<std::string> kernels;
    for (int i = 0; i < count; ++i) kernels.push_back(Scaling(fmt::format("k{}", i % 7), i + 2));
    Connection().ImportEntries(ExportOf(kernels), "", false);
  }
};

TEST_F(UpkeepTest, ANameThatIsGoneRemovesNoOtherEntry) {
  ImportScalings(20);
  const std::string key = Sql("SELECT key FROM best WHERE key GLOB '[a-f]*'");
  const std::string name = key.substr(0, 1);
  Connection().ImportEntries(ExportOf({Scaling(name, 100)}), "", false);
  EXPECT_THAT(Succeeds({"cache", "rm", name}), HasSubstr("removed 1 entries"));
  EXPECT_THAT(Fails(1, {"cache", "rm", name}), HasSubstr("8 digits"));
  EXPECT_EQ(Sql("SELECT count(*) FROM best"), "20");
  EXPECT_THAT(Succeeds({"cache", "rm", key.substr(0, 8)}), HasSubstr("removed 1 entries"));
}

TEST_F(UpkeepTest, AFileThatIsDeletedOrReplacedUnderTheDaemonLosesNothingLater) {
  ImportScalings(3);
  Database(Path("home/cache.db")).Execute("VACUUM INTO ?", {Path("copy.db")});
  for (const Words& suffixes : {Words{""}, Words{"", "-wal", "-shm"}}) {
    for (const std::string& suffix : suffixes)
      std::filesystem::remove(Path("home/cache.db") + suffix);
    EXPECT_TRUE(Json({"cache", "list"}).empty());
    ImportScalings(2);
    EXPECT_EQ(Sql("SELECT count(*) FROM best"), "2");
  }
  std::filesystem::rename(Path("copy.db"), Path("home/cache.db"));
  EXPECT_EQ(Json({"cache", "list"}).size(), 3);
  for (const char* suffix : {"-wal", "-shm"})
    std::filesystem::remove(Path("home/cache.db") + suffix);
  ImportScalings(5);
  Succeeds({"stop"});
  EXPECT_EQ(Sql("SELECT count(*) FROM best"), "5");
  EXPECT_EQ(Sql("PRAGMA integrity_check"), "ok");
}

TEST_F(UpkeepTest, PagesGiveEachEntryOnceAndInOrder) {
  ImportScalings(70);
  const auto stub = v1::TunerService::NewStub(
      grpc::CreateChannel(Home::FromEnvironment().address(), grpc::InsecureChannelCredentials()));
  const auto list = [&](const v1::ListEntriesRequest& request) {
    grpc::ClientContext context;
    v1::ListEntriesResponse response;
    EXPECT_TRUE(stub->ListEntries(&context, request, &response).ok());
    return response;
  };
  const v1::ListEntriesResponse whole = list({});
  EXPECT_EQ(whole.entries_size(), 70);
  v1::ListEntriesRequest request;
  request.set_page_size(10);
  for (int first = 0; first < 70; first += 10) {
    const v1::ListEntriesResponse page = list(request);
    ASSERT_EQ(page.entries_size(), 10);
    for (int i = 0; i < 10; ++i)
      EXPECT_EQ(page.entries(i).result().key(), whole.entries(first + i).result().key());
    EXPECT_EQ(page.next_page_token().empty(), first == 60);
    request.set_page_token(page.next_page_token());
  }
  request.mutable_filter()->set_state(v1::ENTRY_STATE_COMPLETE);
  EXPECT_EQ(list(request).ByteSizeLong(), 0);
  v1::ListEntriesRequest detailed;
  detailed.set_details(true);
  EXPECT_EQ(Connection().ListEntries(detailed).entries_size(), 70);
}

TEST_F(UpkeepTest, AThousandKernelsOfOneFileAreLookedUp) {
  std::string text = "size N = 8\r\n";
  for (int i = 0; i < 1000; ++i)
    text += "# A kernel {\n" + Scaling(fmt::format("kernel_number_{}", i), i + 2);
  const std::string found = Fails(1, {"lookup", Write("many.ug", text), "--device", "cpu"});
  EXPECT_EQ(std::ranges::count(found, '\n'), 1000);
  EXPECT_THAT(found, HasSubstr("kernel_number_999: missing"));
  text += "size M = 4\nkernel last(x: f32[M]) -> (y: f32[N]) { y[0] = z }\nsize L = 1\n";
  EXPECT_THAT(Fails(2, {"lookup", Write("many.ug", text), "-k", "last", "-D", "L=2"}),
              HasSubstr("many.ug:5003:48"));
  EXPECT_THAT(Fails(2, {"lookup", Write("twice.ug", Scaling("k", 2) + Scaling("k", 3))}),
              HasSubstr("defined twice"));
}

TEST_F(UpkeepTest, ALookupMayBeLargerThanAMessage) {
  v1::LookupRequest request;
  request.set_device("cpu");
  const std::string comment = "#" + std::string(1 << 20, '-') + "\n";
  for (int i = 0; i < 66; ++i)
    request.add_kernels()->mutable_notation()->set_text(comment + Scaling("k", 2 + i % 3));
  const v1::LookupResponse response = Connection().Lookup(request);
  ASSERT_EQ(response.answers_size(), 66);
  for (int i = 3; i < 66; ++i) EXPECT_EQ(response.answers(i).key(), response.answers(i % 3).key());
  EXPECT_NE(response.answers(0).key(), response.answers(1).key());
}

TEST_F(UpkeepTest, AnyTimeThatIsImportedCanBeExported) {
  Succeeds({"cache", "import", Write("tiny.jsonl", ExportOf({Scaling("k", 2)}, 1e-320))});
  EXPECT_THAT(Succeeds({"cache", "export"}), HasSubstr("\"time_us\":1e-320"));
  for (const double time_us : {-1.0, 1.7976e308}) {
    EXPECT_THAT(
        Fails(2, {"cache", "import", Write("odd.jsonl", ExportOf({Scaling("k", 3)}, time_us))}),
        HasSubstr("odd.jsonl:2: `time_us` must be from 0"));
  }
}

TEST_F(UpkeepTest, ADamagedScheduleIsTheCachesFault) {
  TuneText(Product(30), 2);
  Sql("UPDATE trial_log SET canonical_schedule = 'lunch', knobs = '{'");
  Sql("UPDATE entries SET canonical_schedule = 'lunch'");
  const std::string file = ProductFile(30);
  const std::string key = Sql("SELECT substr(key, 1, 12) FROM best");
  for (Words command :
       {Words{"tune", file}, {"lookup", file}, {"show", file, "--as", "c"}, {"cache", "export"}}) {
    Append(command, {"--device", "cpu"});
    EXPECT_THAT(Fails(1, command),
                HasSubstr("is damaged: remove it with `ug-tune cache rm " + key));
  }
  Succeeds({"tune", file, "--device", "cpu", "--force", "--trials", "1"});
  Succeeds({"lookup", file, "--device", "cpu"});
}

}  // namespace
}  // namespace ugtune::test
