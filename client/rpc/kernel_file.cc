#include "client/rpc/kernel_file.h"

#include <google/protobuf/util/json_util.h>
#include <boost/algorithm/string/predicate.hpp>

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/files.h"

namespace ugtune {

std::string ReadText(const std::string& path) {
  std::string text = ReadFile(path);
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    try {
      nlohmann::json(line).dump();
    } catch (const nlohmann::json::type_error&) {
      Refuse("{}:{}: this line is not UTF-8; save the file in that encoding", path, number);
    }
  }
  return text;
}

v1::Kernel ReadKernelFile(const std::string& path) {
  v1::Kernel kernel;
  if (boost::iends_with(path, ".pb.json")) {
    const auto status = google::protobuf::util::JsonStringToMessage(
        std::string(WithoutBom(ReadText(path))), &kernel);
    if (!status.ok())
      Refuse("{}: this is not a ugtune.v1.Kernel in JSON: {}", path, std::string(status.message()));
  } else if (boost::iends_with(path, ".pb")) {
    if (!kernel.ParseFromString(ReadFile(path)))
      Refuse("{}: this is not a serialized ugtune.v1.Kernel", path);
  } else if (boost::iends_with(path, ".json")) {
    kernel.mutable_ssa_json()->set_text(ReadText(path));
    kernel.mutable_ssa_json()->set_file_name(path);
    kernel.mutable_ssa_json()->set_name(std::filesystem::path(path).stem());
  } else {
    kernel.mutable_notation()->set_text(ReadText(path));
    kernel.mutable_notation()->set_file_name(path);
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
