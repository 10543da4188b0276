#include "client/rpc/kernel_file.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/json_util.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/json_size.h"
#include "base/request_limit.h"
#include "base/utf8.h"
#include "ir/kernel/limits.h"
#include "ir/message/message_size.h"

namespace ugtune {
namespace {

// Stops as soon as the file, or a line of it, proves too long. It may be a pipe with no end.
std::string ReadAtMost(const std::string& path, size_t most_bytes, size_t longest_line) {
  const auto require_room = [&](size_t bytes) {
    if (bytes > most_bytes) Refuse("{}: it is over the limit of {} bytes", path, most_bytes);
  };
  if (std::filesystem::is_directory(path)) Refuse("{}: is a folder, not a file", path);
  std::ifstream file(path, std::ios::binary);
  if (!file) Refuse("{}: {}", path, std::strerror(errno));
  std::string bytes;
  if (std::filesystem::is_regular_file(path)) {
    require_room(std::filesystem::file_size(path));
    bytes.reserve(std::filesystem::file_size(path));
  }
  std::array<char, 1 << 16> chunk{};
  for (size_t line = 0; file.read(chunk.data(), chunk.size()).gcount() > 0;) {
    const std::string_view more(chunk.data(), file.gcount());
    require_room(bytes.size() + more.size());
    bytes += more;
    const size_t line_end = more.rfind('\n');
    line = line_end == std::string::npos ? line + more.size() : more.size() - line_end;
    if (line > longest_line) Refuse("{}: a line is over the limit of {} bytes", path, longest_line);
  }
  return bytes;
}

v1::Kernel ReadMessageAsJson(const std::string& path) {
  const std::string text = ReadText(path, kLargestRequestBytes);
  if (const auto excess = JsonExcess(text, {.values = 8 * kMostNodes, .items = kMostNodes}))
    Refuse("{}: {}", path, *excess);
  v1::Kernel kernel;
  const auto status =
      google::protobuf::util::JsonStringToMessage(std::string(WithoutBom(text)), &kernel);
  if (!status.ok())
    Refuse("{}: this is not a ugtune.v1.Kernel in JSON: {:.500}", path,
           std::string(status.message()));
  return kernel;
}

v1::Kernel ReadSerializedMessage(const std::string& path) {
  const std::string bytes = ReadAtMost(path, kLargestRequestBytes, kLargestRequestBytes);
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  if (const auto excess = MessageExcess(*v1::Kernel::descriptor(), stream))
    Refuse("{}: {}", path, *excess);
  v1::Kernel kernel;
  if (!kernel.ParseFromString(bytes)) Refuse("{}: this is not a serialized ugtune.v1.Kernel", path);
  return kernel;
}

}  // namespace

std::string ReadText(const std::string& path, std::optional<size_t> most_bytes) {
  std::string text = ReadAtMost(path, most_bytes.value_or(kMostTextBytes), kMostTextBytes);
  if (const std::string_view valid(text.data(), Utf8Length(text)); valid.size() < text.size()) {
    Refuse("{}:{}: this line is not UTF-8; save the file in that encoding", path,
           std::ranges::count(valid, '\n') + 1);
  }
  return text;
}

v1::Kernel ReadKernelFile(const std::string& path) {
  if (boost::iends_with(path, ".pb.json")) return ReadMessageAsJson(path);
  if (boost::iends_with(path, ".pb")) return ReadSerializedMessage(path);
  v1::Kernel kernel;
  if (boost::iends_with(path, ".json")) {
    kernel.mutable_ssa_json()->set_text(ReadText(path));
    kernel.mutable_ssa_json()->set_file_name(AsUtf8(path));
    kernel.mutable_ssa_json()->set_name(AsUtf8(std::filesystem::path(path).stem().string()));
  } else {
    kernel.mutable_notation()->set_text(ReadText(path));
    kernel.mutable_notation()->set_file_name(AsUtf8(path));
  }
  return kernel;
}

bool SetLaunch(uint32_t grid, uint32_t block, const std::string& path, v1::Kernel& kernel) {
  const auto set = [&](auto* ssa) {
    if (grid > 0) ssa->set_grid(grid);
    if (block > 0) ssa->set_block(block);
    return true;
  };
  if (kernel.has_ssa()) return set(kernel.mutable_ssa());
  if (kernel.has_ssa_json()) return set(kernel.mutable_ssa_json());
  if (!kernel.has_block()) return false;
  if (block > 1)
    Refuse("--block {}: {} is a block kernel, whose programs have one thread each", block, path);
  if (grid > 0) kernel.mutable_block()->set_grid(grid);
  return true;
}

void SetSizeRange(const std::string& name, int64_t begin, int64_t end, v1::Notation& notation) {
  if (begin >= end)
    Refuse("the range {}..{} of `{}` is empty: its end is not included", begin, end, name);
  v1::SizeRange& range = (*notation.mutable_size_ranges())[name];
  range.set_least(begin);
  range.set_most(end - 1);
}

}  // namespace ugtune
