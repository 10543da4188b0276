#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "client/rpc/connection.h"

// gRPC does not survive a fork: a child would wait for threads that it lacks, and take events from
// its parent's descriptors. So a fresh `ug-tune` process makes each of such a child's calls.
namespace ugtune {

// The only argument of that process.
constexpr std::string_view kRelayFlag = "--relay";

// True if gRPC's state here is a parent's. Ask before each use of gRPC.
bool GrpcIsInherited();

// Makes the call that takes this request, and hands over each serialized response.
void Relay(const Endpoint& endpoint, const google::protobuf::Message& request,
           const std::function<void(const std::string&)>& on_response,
           const std::stop_token& stop = {});

// The other end, on standard input.
[[noreturn]] void ServeRelay();

}  // namespace ugtune
