#include "base/address.h"
#include "tests/support/daemon_fixture.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kReader = "reader-0123456789abcdef";
constexpr const char* kWriter = "writer-0123456789abcdef";

class AccessTest : public DaemonFixture {
 protected:
  AccessTest() { std::filesystem::permissions(tokens_, std::filesystem::perms::owner_read); }

  // Self-signed, and so its own CA.
  std::string Certificate(const std::string& name) const {
    const CommandResult made = Run(
        {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", "/CN=" + name, "-addext",
         name == "server" ? "subjectAltName=IP:127.0.0.1" : "keyUsage=digitalSignature,keyCertSign",
         "-keyout", Path(name + ".key"), "-out", Path(name + ".pem")});
    EXPECT_EQ(made.failure, "") << made.output;
    return Path(name + ".pem");
  }

  std::string StartOnTcp(Words flags) {
    Append(flags, {"--listen", "127.0.0.1:0"});
    Start(flags);
    return FromLog("and on (\\S+)\n");
  }

  static std::string Refusal(Words flags) {
    flags.insert(flags.begin(), {ProgramFolder() / "ug-tuned", "--idle-exit", "0.1"});
    const CommandResult result = Run(flags);
    EXPECT_EQ(result.failure, "exit status 2");
    return result.output;
  }

  std::string tokens_ =
      Write("tokens",
            fmt::format("\xef\xbb\xbf# the team\r\nci\tread {}\r\nada write {}", kReader, kWriter));
};

TEST_F(AccessTest, TheStateIsItsOwnersAlone) {
  std::filesystem::remove_all(Path("home"));
  Start();
  Succeeds({"cache", "list"});
  for (const char* name :
       {"", "cache.db", "cache.db-wal", "ug-tuned.sock", "ug-tuned.log", "ug-tuned.tmp"}) {
    using std::filesystem::perms;
    EXPECT_EQ(std::filesystem::status(Path("home/") + name).permissions() & ~perms::owner_all,
              perms::none)
        << name;
  }
}

TEST_F(AccessTest, BeyondLoopbackNeedsTlsAndAnIdentity) {
  for (const char* address : {"localhost:1", "127.8.0.1:1", "[::1]:1"})
    EXPECT_TRUE(IsLoopback(address));
  for (const char* address : {"0.0.0.0:1", "[::]:1", ":1", "127.0.0.1.example:1", "128.0.0.1:1"})
    EXPECT_FALSE(IsLoopback(address));
  EXPECT_THAT(Refusal({"--listen", "0.0.0.0:0", "--tokens", tokens_}),
              HasSubstr("beyond loopback"));
  EXPECT_THAT(Refusal({"--listen", "0.0.0.0:0", "--tls-cert", "c", "--tls-key", "k"}),
              HasSubstr("beyond loopback"));
  EXPECT_THAT(Refusal({"--metrics", "0.0.0.0:0"}), HasSubstr("no access control"));
  const std::string lax = Write("lax", "ada write short");
  std::filesystem::permissions(lax, std::filesystem::perms::all);
  EXPECT_THAT(Refusal({"--listen", "127.0.0.1:0", "--tokens", lax}), HasSubstr("chmod 600"));
  std::filesystem::permissions(lax, std::filesystem::perms::owner_all);
  EXPECT_THAT(Refusal({"--listen", "127.0.0.1:0", "--tokens", lax}),
              HasSubstr("lax:1: a token needs 16"));
  // Making a Connection opens nothing.
  EXPECT_THAT(ErrorOf([] { const Connection refused({"tuner.invalid:1", kReader}); }),
              HasSubstr("in the clear"));
}

TEST_F(AccessTest, AReadTokenLooksUpAndChangesNothing) {
  const std::string ca = Certificate("server");
  const std::string server =
      StartOnTcp({"--tls-cert", ca, "--tls-key", Path("server.key"), "--tokens", tokens_});
  TuneText(Product(30), 1, {server, kWriter, ca});
  EXPECT_EQ(Json({"jobs", "--all"}).at(0)["client"], "ada");
  EXPECT_EQ(StateOfText(Product(30), {server, kReader, ca}), v1::ENTRY_STATE_COMPLETE);

  const Words as_reader = {"--server",     server,
                           "--tls-ca",     ca,
                           "--token-file", Write("token", kReader + std::string("\r\n"))};
  Succeeds({"cache", "export", "--out", Path("export")});
  for (Words command : std::vector<Words>{{"tune", ProductFile(40)},
                                          {"check", ProductFile(40)},
                                          {"cache", "rm", "--all"},
                                          {"cache", "import", Path("export")},
                                          {"cancel", "x"},
                                          {"stop"}}) {
    command.insert(command.begin(), as_reader.begin(), as_reader.end());
    EXPECT_THAT(Fails(1, command), HasSubstr("which ci does not have"));
  }
  EXPECT_THAT(ErrorOf([&] { Connection::Stop({server, kWriter, ca}); }, ErrorCode::kDenied),
              HasSubstr("admin"));
  for (const char* token : {"", "reader-0123456789abcdeg"})
    ErrorOf([&] { StateOfText(Product(30), {server, token, ca}); }, ErrorCode::kUnauthenticated);
  ErrorOf([&] { StateOfText(Product(30), {server, kReader}); }, ErrorCode::kUnavailable);

  // It cannot have a stale winner checked, so it is not given one.
  Sql("UPDATE entries SET stamp = 'older'");
  v1::CompileRequest request;
  *request.mutable_build()->mutable_kernel() = Request(Product(30)).kernel();
  Connection({server, kReader, ca}).Compile(request);
  EXPECT_EQ(Json({"jobs", "--all"}).size(), 1);
  EXPECT_THAT(Log(), Not(HasSubstr(kWriter)));
}

TEST_F(AccessTest, OnlyATrustedClientCertificateGetsIn) {
  const std::string ca = Certificate("server");
  const std::string server = StartOnTcp(
      {"--tls-cert", ca, "--tls-key", Path("server.key"), "--client-ca", Certificate("ada")});
  TuneText(Product(30), 1, {"tls://" + server, "", ca, Path("ada.pem"), Path("ada.key")});
  EXPECT_EQ(Json({"jobs", "--all"}).at(0)["client"], "ada");
  for (const Endpoint& stranger :
       {Endpoint{server, "", ca}, {server, "", ca, Certificate("eve"), Path("eve.key")}})
    EXPECT_THAT(ErrorOf([&] { StateOfText(Product(30), stranger); }, ErrorCode::kUnavailable),
                HasSubstr("no daemon answers"));
}

TEST_F(AccessTest, NamesNeverBecomeCodeOrAPath) {
  Start();
  const v1::Result result = TuneText(
      "kernel main(asm: f32[800]) -> (__FILE__: f32[800]) {\naxis while: 800\n"
      "__FILE__[while] = asm[while] # */ marker\n}");
  EXPECT_EQ(result.trials().measured(), 1);
  EXPECT_THAT(result.artifact().source(), Not(HasSubstr("marker")));

  nlohmann::json kernel = nlohmann::json::parse(ReadFile(SourcePath("examples/row_sums.pb.json")));
  kernel["op"]["name"] = "../x*/\n#error";
  const std::string file = Write("k.pb.json", kernel.dump());
  EXPECT_THAT(Succeeds({"export", file, "--device", "cpu", "--out", Path("out")}),
              HasSubstr(Path("out/___x____error.c")));
  EXPECT_THAT(Fails(2, {"show", file, "--as", "c", "--target", "avx2 -fplugin=x"}),
              HasSubstr("avx2 -fplugin=x"));
}

}  // namespace
}  // namespace ugtune::test
