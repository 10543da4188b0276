#include "server/access.h"

#include <array>
#include <iterator>
#include <sstream>

#include "base/address.h"
#include "base/error.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr std::array<std::string_view, 3> kRoleNames = {"read", "write", "admin"};
constexpr size_t kShortestToken = 16;
constexpr size_t kLongestClientName = 80;

std::string Header(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

// Fit for a log line.
std::string Printable(std::string name) {
  name.resize(std::min(name.size(), kLongestClientName));
  std::ranges::replace_if(name, [](char c) { return c < ' ' || c > '~'; }, '?');
  return name;
}

}  // namespace

Access::Access(Options options) : options_(std::move(options)) {
  const auto& [listen, cert, key, client_ca, tokens] = options_;
  if (listen.empty()) {
    if (!(cert + key + client_ca + tokens).empty())
      Refuse("TLS and tokens need --listen HOST:PORT");
    return;
  }
  const size_t colon = listen.rfind(':');
  if (colon == std::string::npos || colon + 1 == listen.size() ||
      listen.find_first_not_of("0123456789", colon + 1) != std::string::npos)
    Refuse("--listen {}: expected HOST:PORT, as in 127.0.0.1:7433", listen);
  if (cert.empty() != key.empty()) Refuse("--tls-cert and --tls-key go together");
  if (cert.empty() && !client_ca.empty()) Refuse("--client-ca needs --tls-cert and --tls-key");
  if (!IsLoopback(listen) && (cert.empty() || (client_ca + tokens).empty())) {
    Refuse(
        "--listen {}: beyond loopback, it needs --tls-cert and --tls-key, and --tokens or "
        "--client-ca",
        listen);
  }
  if (!tokens.empty()) ReadTokens();
}

void Access::ReadTokens() {
  namespace fs = std::filesystem;
  const std::string& path = options_.tokens;
  const std::string text = ReadFile(path);
  if ((fs::status(path).permissions() & fs::perms::others_all) != fs::perms::none)
    Refuse("{}: every user has access to these tokens; run `chmod 600` on it", path);
  std::istringstream lines{std::string(WithoutBom(text))};
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    if (words.empty() || words[0].starts_with('#')) continue;
    const int role = words.size() == 3 ? IndexOf(kRoleNames, words[1]) : -1;
    if (role < 0)
      Refuse("{}:{}: expected a name, then read, write or admin, then a token", path, number);
    if (words[2].size() < kShortestToken) {
      Refuse("{}:{}: a token needs {} characters or more; `openssl rand -hex 32` makes one", path,
             number, kShortestToken);
    }
    if (!tokens_
             .emplace(Sha256(words[2]), Caller{Printable(words[0]), static_cast<Privilege>(role)})
             .second)
      Refuse("{}:{}: an earlier line has this token", path, number);
  }
  if (tokens_.empty()) Refuse("{}: it holds no token", path);
}

std::shared_ptr<grpc::ServerCredentials> Access::Credentials() const {
  if (options_.tls_cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({ReadFile(options_.tls_key), ReadFile(options_.tls_cert)});
  if (!options_.client_ca.empty()) {
    tls.pem_root_certs = ReadFile(options_.client_ca);
    tls.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(tls);
}

Caller Access::Identify(const grpc::ServerContext& context) const {
  const std::string peer = context.peer();
  const bool local = peer.starts_with("unix:");
  if (!local && !tokens_.empty()) {
    constexpr std::string_view kScheme = "Bearer ";
    const std::string header = Header(context, "authorization");
    if (!header.starts_with(kScheme))
      Fail(ErrorCode::kUnauthenticated, "this daemon needs a token: set UG_TUNE_TOKEN");
    const auto known = tokens_.find(Sha256(header.substr(kScheme.size())));
    if (known == tokens_.end())
      Fail(ErrorCode::kUnauthenticated, "this daemon does not know that token");
    return known->second;
  }
  if (!local && !options_.client_ca.empty()) {
    const auto names = context.auth_context()->GetPeerIdentity();
    return {names.empty() ? peer : Printable({names[0].data(), names[0].size()}),
            Privilege::kWrite};
  }
  const std::string claimed = Header(context, "ug-tune-client");
  return {claimed.empty() ? peer : Printable(claimed), Privilege::kAdmin};
}

}  // namespace ugtune
