#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <map>
#include <string>

namespace ugtune {

// Each may do all that the one before may. docs/team.md has the trust model.
enum class Privilege { kRead = 0, kWrite = 1, kAdmin = 2 };

struct Caller {
  std::string name;
  Privilege privilege = Privilege::kRead;
};

// Who may call over TCP. The Unix socket is its owner's, who may do anything.
class Access {
 public:
  struct Options {
    std::string listen;  // HOST:PORT, or empty for no TCP. The rest are files.
    std::string tls_cert;
    std::string tls_key;
    std::string client_ca;
    std::string tokens;
  };
  // Refuses options that would open the daemon to a network.
  explicit Access(Options options);

  const std::string& address() const { return options_.listen; }
  std::shared_ptr<grpc::ServerCredentials> Credentials() const;
  // Throws if the caller is unknown.
  Caller Identify(const grpc::ServerContext& context) const;

 private:
  void ReadTokens();

  Options options_;
  std::map<std::string, Caller> tokens_;  // By hash, so that a search's duration tells nothing.
};

}  // namespace ugtune
