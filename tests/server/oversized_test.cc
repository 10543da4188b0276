// Input that is too large or too deep is refused before it costs much memory, and so much time.
#include <grpcpp/grpcpp.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "device/check/harness.h"
#include "ir/canonical/expansion.h"
#include "ir/kernel/limits.h"
#include "tests/support/daemon_fixture.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;

constexpr size_t kHugeBytes = 31 << 20;
constexpr int64_t kMostMibToRefuse = 200;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kMemoryIsTheProgramsOwn = false;
#else
constexpr bool kMemoryIsTheProgramsOwn = true;
#endif

std::string Filled(const std::string& start, const std::string& unit, size_t bytes = kHugeBytes) {
  std::string units = unit;
  while (2 * units.size() <= bytes) units += units;
  return start + units + units.substr(0, (bytes - units.size()) / unit.size() * unit.size());
}

// A protobuf field of this number that holds these bytes.
std::string Framed(int field, const std::string& bytes) {
  std::string framed(1, static_cast<char>(field << 3 | 2));
  size_t length = bytes.size();
  for (; length >= 128; length >>= 7) framed += static_cast<char>(length | 128);
  return framed + static_cast<char>(length) + bytes;
}

class OversizedTest : public DaemonFixture {
 protected:
  void SetUp() override { Start(); }

  void ExpectTheDaemonStayedSmall() const {
    const std::string status = ReadFile(fmt::format("/proc/{}/status", daemon_));
    const int64_t peak_mib = std::stoll(status.substr(status.find("VmHWM:") + 6)) >> 10;
    RecordProperty("peak_mib", static_cast<int>(peak_mib));
    EXPECT_TRUE(peak_mib < kMostMibToRefuse || !kMemoryIsTheProgramsOwn) << peak_mib;
  }

  // As from a client that checks nothing.
  static std::string RefusalOf(const v1::Kernel& kernel) {
    v1::ShowRequest request;
    *request.mutable_build()->mutable_kernel() = kernel;
    request.mutable_build()->set_device("cpu");
    request.set_view(v1::VIEW_SCHEDULE);
    return ErrorOf([&] { Connection().Show(request); });
  }
  static std::string NotationRefusal(const std::string& text) {
    return RefusalOf(Request(text).kernel());
  }
  static std::string SsaRefusal(const std::string& text) {
    v1::Kernel kernel;
    kernel.mutable_ssa_json()->set_text(text);
    return RefusalOf(kernel);
  }
  // Of a Kernel whose field of this number has these bytes.
  static std::string MessageRefusal(int field, const std::string& bytes) {
    v1::Kernel kernel;
    v1::Kernel::GetReflection()->MutableUnknownFields(&kernel)->AddLengthDelimited(field, bytes);
    return RefusalOf(kernel);
  }
};

TEST_F(OversizedTest, TheNotation) {
  const std::string head = "kernel k(x: f32[4]) -> (y: f32[4]) {\naxis i: 4\ny[i] = ";
  EXPECT_THAT(NotationRefusal(Filled("", "(")), HasSubstr(":1:259: nested over 256 levels"));
  EXPECT_THAT(NotationRefusal(Filled(head, "-")), HasSubstr("over 3000000 names"));
  EXPECT_THAT(NotationRefusal(Filled(head + "f(", "a,")), HasSubstr("over 65536 items"));
  EXPECT_THAT(NotationRefusal(Filled(head, "x")), HasSubstr("over 65536 characters"));
  EXPECT_THAT(NotationRefusal(Filled("", "\n")), HasSubstr("expected a `kernel`"));
  EXPECT_THAT(NotationRefusal(Filled("", "a ", 2 * kHugeBytes)),
              HasSubstr("over the limit of 33554432"));
  ExpectTheDaemonStayedSmall();
}

TEST_F(OversizedTest, ReadsThatMultiply) {
  std::string text = "kernel k(x: f32[4096]) -> (y: f32[4096]) {\naxis i: 4096\nt0[i] = x[i]\n";
  for (int i = 0; i < 60; ++i)
    text +=
        fmt::format("t{1}[i] = t{0}[(i * 3 + 1) % 4093] + t{0}[(i * 5 + {0}) % 4091]\n", i, i + 1);
  EXPECT_THAT(ErrorOf([&] { Canonicalize(Parse(text + "y[i] = t60[i]\n}")); }),
              ::testing::ContainsRegex("over [0-9]{5} values once its temporaries are expanded"));
}

TEST_F(OversizedTest, ShiftsThatCancelAreNotTakenToMultiply) {
  std::string text = "kernel k(t0: f32[99, 99]) -> (y: f32[59, 59]) {\n";
  for (int n = 1; n <= 20; ++n) {
    text += fmt::format(
        "axis r{1}: {2}, j{1}: {2}\nt{1}[r{1}, j{1}] = t{0}[r{1}, j{1} + 1] + t{0}[r{1} + 2, j{1} "
        "+ 1] + "
        "t{0}[r{1} + 1, j{1}] + t{0}[r{1} + 1, j{1} + 2]\n",
        n - 1, n, 99 - 2 * n);
  }
  EXPECT_EQ(MostExpandedValues(Parse(text + "y[r20, j20] = t20[r20, j20]\n}")), kMostNodes);
}

TEST_F(OversizedTest, AnSsaInJson) {
  EXPECT_THAT(SsaRefusal(Filled("", "[")), HasSubstr("nested over 64 levels"));
  EXPECT_THAT(SsaRefusal(Filled("{\"instrs\":[", "\"EndIf\",")), HasSubstr("over 1000000 items"));
  EXPECT_THAT(SsaRefusal(Filled("\"", "x")), HasSubstr("a value of over"));
  const std::string lists = Filled("[", "[],", 1 << 20) + "0],";
  EXPECT_THAT(SsaRefusal(Filled("{\"args\":[", lists, 8 << 20)),
              HasSubstr("too much beside `instrs`"));
  EXPECT_THAT(SsaRefusal("{\"instrs\":[" + lists), HasSubstr("instruction 0: it is too large"));
  ExpectTheDaemonStayedSmall();
}

TEST_F(OversizedTest, Messages) {
  const std::string empty_node = Framed(v1::OpKernel::kNodesFieldNumber, "");
  const int op = v1::Kernel::kOpFieldNumber;
  EXPECT_THAT(MessageRefusal(op, Filled("", empty_node, 2 * kHugeBytes)),
              HasSubstr("OpKernel.nodes` has over 1000000 items"));
  EXPECT_THAT(MessageRefusal(op, Filled("", Framed(15, ""))), HasSubstr("too many parts"));
  EXPECT_THAT(MessageRefusal(op, Filled("", "\x7b")), HasSubstr("a group"));
  const std::string load = Framed(1, Framed(2, Framed(1, std::string(1000, '\1'))));
  EXPECT_THAT(MessageRefusal(op, Filled("", Framed(v1::OpKernel::kNodesFieldNumber, load))),
              HasSubstr("too many parts"));
  EXPECT_THAT(MessageRefusal(op, std::string(65 << 20, ' ')), HasSubstr("over the limit of 64"));
  ExpectTheDaemonStayedSmall();
}

TEST_F(OversizedTest, SchedulesAndImports) {
  v1::ShowRequest request;
  *request.mutable_build()->mutable_kernel() = Request(Product(30)).kernel();
  request.mutable_build()->set_device("cpu");
  request.set_view(v1::VIEW_SCHEDULE);
  for (const auto& [start, unit, message] :
       {std::array{"", "launch\nnest c\n", "over the limit of 4194304"},
        {"{\"a\":", "[", "nested over 64"}}) {
    request.mutable_build()->mutable_schedule()->set_text(Filled(start, unit));
    EXPECT_THAT(ErrorOf([&] { Connection().Show(request); }), HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf([&] { Connection().ImportEntries(Filled("[", "{},"), "wide", false); }),
              HasSubstr("wide:1: this line is too large"));

  const auto stub = v1::TunerService::NewStub(
      grpc::CreateChannel(Home::FromEnvironment().address(), grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  v1::ImportEntriesResponse response;
  const auto writer = stub->ImportEntries(&context, &response);
  v1::ImportEntriesRequest piece;
  piece.set_text(std::string(1 << 20, '['));
  for (int sent = 0; sent < 900 && writer->Write(piece);) ++sent;
  writer->WritesDone();
  EXPECT_THAT(writer->Finish().error_message(), HasSubstr(":1: this line is over the limit"));
  ExpectTheDaemonStayedSmall();
}

TEST_F(OversizedTest, FilesAreRefusedBeforeTheyAreSent) {
  for (const char* name : {"k.ug", "k.json", "k.pb", "k.pb.json"}) {
    std::filesystem::resize_file(Write(name, ""), int64_t{2} << 30);
    EXPECT_THAT(Fails(2, {"lookup", Path(name)}), HasSubstr("over the limit")) << name;
  }
  EXPECT_THAT(Fails(2, {"cache", "import", "/dev/zero"}), HasSubstr("over the limit"));
  EXPECT_THAT(Fails(2, {"lookup", Write("deep.pb.json", std::string(1000, '['))}),
              HasSubstr("nested over"));
  const std::string nodes = Framed(
      v1::Kernel::kOpFieldNumber, Filled("", Framed(v1::OpKernel::kNodesFieldNumber, ""), 3 << 20));
  EXPECT_THAT(Fails(2, {"lookup", Write("wide.pb", nodes)}),
              HasSubstr("wide.pb: `ugtune.v1.OpKernel.nodes` has over"));
}

TEST_F(OversizedTest, OneRowOfALargeCacheIsTunedInLittleMoreThanItsOwnMemory) {
  const v1::Result result = TuneText(R"(
    kernel append(row: f16[1000], at: i32[], cache: f16[200000, 1000]) -> (cache: f16[200000, 1000]) {
      axis c: 1000
      cache[at[], c] = row[c]
    })");
  EXPECT_EQ(result.trials().measured(), 1);
  EXPECT_EQ(result.trials().failed(), 0);
  // This is the peak of the daemon and its workers. A process starts with its parent's.
  kill(daemon_, SIGINT);
  rusage theirs{};
  ASSERT_GT(wait4(std::exchange(daemon_, 0), nullptr, 0, &theirs), 0);
  rusage own{};
  getrusage(RUSAGE_SELF, &own);
  const int64_t twice_the_buffer_kib = 2 * 400'000'000 >> 10;
  EXPECT_TRUE(theirs.ru_maxrss <= std::max(twice_the_buffer_kib, own.ru_maxrss) ||
              !kMemoryIsTheProgramsOwn)
      << theirs.ru_maxrss;
}

TEST_F(OversizedTest, TestInputsThatDoNotFitAreRefusedBeforeTheyAreMade) {
  // A strided input has no period, so each flavor keeps all of it.
  const std::string text =
      "kernel k(x: f32[1000, 1000]) -> (y: f32[1000]) {\naxis i: 1000, j: 1000\ny[i] = sum[j](x[i, "
      "j])\n}";
  const Kernel kernel = ParseNotation(text, {.strides = {{"x", "1, 1000"}}}).at(0);
  const std::unique_ptr<Device> device = OpenDevice("cpu");
  EXPECT_THAT(ErrorOf([&] { Harness(*device, kernel, {.host_bytes = 12'000'000}); },
                      ErrorCode::kOutOfMemory),
              HasSubstr("for its buffers and test inputs"));
}

}  // namespace
}  // namespace ugtune::test
