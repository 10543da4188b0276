#include "client/cli/npy.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <regex>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 4096;
constexpr int64_t kHeaderAlignment = 64;

std::string ToRowMajor(const NpyArray& array) {
  const size_t size = NpyElementSize(array.type);
  std::string rows(array.data.size(), '\0');
  std::vector<int64_t> index(array.shape.size());
  for (size_t from = 0; from < rows.size(); from += size) {
    int64_t to = 0;
    for (size_t i = 0; i < index.size(); ++i) to = to * array.shape[i] + index[i];
    std::memcpy(&rows[to * size], &array.data[from], size);
    for (size_t i = 0; i < index.size() && ++index[i] == array.shape[i]; ++i) index[i] = 0;
  }
  return rows;
}

}  // namespace

std::string NpyType(v1::DType type) {
  constexpr std::array kCodes = {"",   "f4", "i4", "f2", "u2", "f8",
                                 "i1", "u1", "u4", "i8", "b1", "i2"};
  return kCodes.at(type);
}

int NpyElementSize(const std::string& type) { return std::stoi(type.substr(1)); }

std::string NpyTypeName(const std::string& type) {
  if (type == "b1") return "bool";
  return fmt::format("{}{}", type[0] == 'f' ? "float" : (type[0] == 'i' ? "int" : "uint"),
                     8 * NpyElementSize(type));
}

NpyArray ParseNpy(std::string_view bytes, const std::string& name) {
  if (!bytes.starts_with(kMagic) || bytes.size() < 12)
    Refuse("{}: this is not a .npy file; write it with numpy.save", name);
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, &bytes[8], length_bytes);
  const size_t start = 8 + length_bytes + length;
  if (start > bytes.size() || length > kLongestHeader)
    Refuse("{}: its header is cut short or damaged", name);
  const std::string header(bytes.substr(8 + length_bytes, length));

  std::smatch type;
  std::smatch shape;
  if (!std::regex_search(header, type, std::regex(R"('descr':\s*'([<>|=])([fiub][1248])')")))
    Refuse("{}: it does not hold plain floats, integers or bools", name);
  if (!std::regex_search(header, shape, std::regex(R"('shape':\s*\(([\d, ]{0,512})\))")))
    Refuse("{}: its header has no shape", name);
  NpyArray array = {.type = type[2], .data = std::string(bytes.substr(start))};
  const int size = NpyElementSize(array.type);
  double wanted = size;
  const std::regex number(R"(\d+)");
  for (std::sregex_iterator match(shape[1].first, shape[1].second, number), end; match != end;
       ++match) {
    array.shape.push_back(std::strtoll(match->str().c_str(), nullptr, 10));
    wanted *= static_cast<double>(array.shape.back());
  }
  if (wanted != static_cast<double>(array.data.size())) {
    Refuse("{}: its shape needs {:.0f} bytes of data, and it has {}", name, wanted,
           array.data.size());
  }
  for (auto element = array.data.begin(); type[1] == ">" && element != array.data.end();
       element += size) {
    std::reverse(element, element + size);
  }
  if (std::regex_search(header, std::regex(R"('fortran_order':\s*True)")))
    array.data = ToRowMajor(array);
  return array;
}

std::string PrintNpy(const NpyArray& array) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  NpyElementSize(array.type) == 1 ? '|' : '<', array.type,
                  fmt::join(array.shape, ", "), array.shape.size() == 1 ? "," : "");
  header.resize(RoundUp(Count(header) + 11, kHeaderAlignment) - 11, ' ');
  header += '\n';
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                                  static_cast<char>(header.size() / 256)};
  return std::string(kMagic).append(version_and_length.data(), version_and_length.size()) + header +
         array.data;
}

std::string NpyPathFor(const std::string& folder, const v1::Parameter& parameter) {
  return folder / std::filesystem::path(parameter.name() + ".npy").filename();
}

std::optional<NpyArray> ReadNpyFor(const std::string& folder, const v1::Parameter& parameter) {
  const std::string path = NpyPathFor(folder, parameter);
  if (!std::filesystem::exists(path)) return std::nullopt;
  NpyArray array = ParseNpy(ReadFile(path), path);
  if (const std::string wanted = NpyType(parameter.dtype()); array.type != wanted) {
    Refuse("{}: it holds {}, and `{}` needs {}{}", path, NpyTypeName(array.type), parameter.name(),
           NpyTypeName(wanted), parameter.dtype() == v1::DTYPE_BF16 ? " (the bits of bf16)" : "");
  }
  return array;
}

}  // namespace ugtune
