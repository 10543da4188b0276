#include "ir/message/message_size.h"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <utility>
#include <vector>

#include "ir/kernel/limits.h"

namespace ugtune {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

// In words of 8 bytes, roughly: a message or a string takes several, and a number one. This allows
// for kMostNodes instructions of an SSA.
constexpr int64_t kWordsOfAnObject = 4;
constexpr int64_t kMostParsedWords = 20 * int64_t{kMostNodes};

class MessageScan {
 public:
  explicit MessageScan(pb::io::ZeroCopyInputStream& bytes) : input_(&bytes) {}

  // False once it has found an excess, or bytes that the parser will refuse.
  bool Fields(const pb::Descriptor& type) {
    std::vector<int64_t> items;  // By field, once one is repeated.
    for (uint32_t tag = input_.ReadTag(); tag != 0; tag = input_.ReadTag()) {
      const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      const Wire::WireType form = Wire::GetTagWireType(tag);
      if (form == Wire::WIRETYPE_START_GROUP) return Found("it has a group, as in proto2");
      const bool has_length = form == Wire::WIRETYPE_LENGTH_DELIMITED;
      words_ += has_length || field == nullptr ? kWordsOfAnObject : 1;
      int64_t count = 1;
      if (!(has_length && field != nullptr ? Contents(*field, count)
                                           : Wire::SkipField(&input_, tag)))
        return false;
      if (field != nullptr && field->is_repeated()) {
        items.resize(type.field_count());
        items[field->index()] += count;
        if (items[field->index()] > kMostNodes)
          return Found(fmt::format("`{}` has over {} items", field->full_name(), kMostNodes));
      }
      if (words_ > kMostParsedWords) return Found("it has too many parts");
    }
    return true;
  }

  std::optional<std::string> excess;

 private:
  bool Found(std::string what) {
    excess = std::move(what);
    return false;
  }

  // Sets `count` for a packed list.
  bool Contents(const pb::FieldDescriptor& field, int64_t& count) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    if (field.type() == pb::FieldDescriptor::TYPE_STRING &&
        std::cmp_greater(length, kMostTextBytes)) {
      return Found(fmt::format("`{}` has {} bytes, over the limit of {}", field.full_name(), length,
                               kMostTextBytes));
    }
    if (field.is_packable()) {
      // Each has a byte at least.
      count = length;
      words_ += length;
    }
    if (field.message_type() == nullptr) return input_.Skip(length);
    const auto [limit, depth_left] = input_.IncrementRecursionDepthAndPushLimit(length);
    if (depth_left < 0) return Found("it is nested too deeply");
    return Fields(*field.message_type()) && input_.DecrementRecursionDepthAndPopLimit(limit);
  }

  pb::io::CodedInputStream input_;
  int64_t words_ = 0;
};

}  // namespace

std::optional<std::string> MessageExcess(const pb::Descriptor& type,
                                         pb::io::ZeroCopyInputStream& bytes) {
  MessageScan scan(bytes);
  scan.Fields(type);
  return scan.excess;
}

}  // namespace ugtune
