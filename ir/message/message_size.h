#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <optional>
#include <string>

namespace ugtune {

// Says how a serialized message is too large, if it is. Parsing it first would take up to fifty
// times its size. Bytes that are no such message may pass.
std::optional<std::string> MessageExcess(const google::protobuf::Descriptor& type,
                                         google::protobuf::io::ZeroCopyInputStream& bytes);

}  // namespace ugtune
