#include "client/rpc/saved_kernel.h"

#include <fmt/format.h>

#include <charconv>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/sha256.h"

namespace ugtune {
namespace {

// The first line goes on with the version and the SHA-256 of all that follows the line.
constexpr std::string_view kSavedMagic = "ug-tune kernel ";
constexpr int kSavedVersion = 1;

// Code that has a field which this release does not know would be launched wrongly.
bool NeedsNewerRelease(const v1::Result& result) {
  v1::Artifact known = result.artifact();
  known.DiscardUnknownFields();
  return known.ByteSizeLong() != result.artifact().ByteSizeLong();
}

}  // namespace

v1::Result ResultOf(const v1::CompileResponse& compiled) {
  v1::Result result;
  *result.mutable_signature() = compiled.signature();
  result.set_schedule(compiled.schedule());
  *result.mutable_artifact() = compiled.artifact();
  *result.mutable_parts() = compiled.parts();
  return result;
}

std::string PrintSavedKernel(v1::SavedKernel saved) {
  // What a newer daemon added was not needed to run it here.
  saved.DiscardUnknownFields();
  const std::string body = saved.SerializeAsString();
  if (body.empty()) Refuse("the kernel's code has over 2 GiB, and cannot be saved");
  return fmt::format("{}{} {}\n{}", kSavedMagic, kSavedVersion, Sha256(body), body);
}

v1::SavedKernel ParseSavedKernel(std::string_view bytes, const std::string& name) {
  if (!bytes.starts_with(kSavedMagic))
    Refuse("{}: is not a saved kernel; `ug-tune save` or a kernel's `save` writes one", name);
  const auto refuse_as_newer = [&] {
    Refuse("{}: was saved by a newer ug-tune than this one, {}; upgrade it", name, UG_TUNE_VERSION);
  };
  bytes.remove_prefix(kSavedMagic.size());
  int version = 0;
  std::from_chars(bytes.data(), bytes.data() + bytes.size(), version);
  if (version > kSavedVersion) refuse_as_newer();
  const std::string_view line = bytes.substr(0, bytes.find('\n'));
  const std::string_view body = bytes.substr(std::min(line.size() + 1, bytes.size()));
  v1::SavedKernel saved;
  if (line != fmt::format("{} {}", kSavedVersion, Sha256(body)) || body.size() > INT32_MAX ||
      !saved.ParseFromArray(body.data(), static_cast<int>(body.size())) ||
      !saved.result().has_artifact())
    Refuse("{}: is damaged or cut short; save the kernel again", name);
  if (NeedsNewerRelease(saved.result())) refuse_as_newer();
  for (const v1::SavedKernel::Layout& layout : saved.layouts()) {
    if (NeedsNewerRelease(layout.result())) refuse_as_newer();
  }
  return saved;
}

void WriteSavedKernel(const std::string& path, v1::SavedKernel saved) {
  std::error_code error;
  const std::filesystem::path linked = std::filesystem::canonical(path, error);
  ReplaceFile(!error && is_regular_file(linked) ? linked.string() : path,
              PrintSavedKernel(std::move(saved)));
}

bool IsSavedKernel(const std::string& path) {
  if (path.ends_with(".ugk")) return true;
  std::error_code ignored;
  // A pipe can be read only once.
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(kSavedMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kSavedMagic;
}

}  // namespace ugtune
