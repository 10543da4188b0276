#include "base/files.h"

#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"

namespace ugtune {

namespace fs = std::filesystem;

std::string ReadFile(const fs::path& path) {
  if (fs::is_directory(path)) Refuse("{}: is a folder, not a file", path.string());
  const std::ifstream file(path, std::ios::binary);
  if (!file) Refuse("{}: {}", path.string(), std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) Broken("cannot write {}: {}", path.string(), std::strerror(errno));
}

void ReplaceFile(const fs::path& path, std::string_view bytes) {
  std::error_code ignored;
  const fs::file_status earlier = fs::symlink_status(path, ignored);
  if (fs::exists(earlier) && !fs::is_regular_file(earlier)) return WriteFile(path, bytes);
  const fs::path draft = path.parent_path() / fmt::format(".ug-tune-{:x}", std::random_device()());
  std::FILE* file = std::fopen(draft.c_str(), "wbxe");
  if (file == nullptr) Broken("cannot write {}: {}", path.string(), std::strerror(errno));
  if (fs::exists(earlier)) fs::permissions(draft, earlier.permissions(), ignored);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (std::fclose(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int reason = errno;
  fs::remove(draft, ignored);
  Broken("cannot write {}: {}", path.string(), std::strerror(reason));
}

std::string_view WithoutBom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

fs::path ProgramFolder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "ug-tune-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    Fail(errno == ENOSPC ? ErrorCode::kExhausted : ErrorCode::kInternal, "cannot create {}: {}",
         pattern, std::strerror(errno));
  }
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Home Home::FromEnvironment() {
  if (const fs::path own = EnvironmentVariable("UG_TUNE_HOME"); !own.empty())
    return {fs::absolute(own)};
  if (const fs::path xdg = EnvironmentVariable("XDG_STATE_HOME"); !xdg.empty())
    return {xdg / "ug-tune"};
  if (const fs::path home = EnvironmentVariable("HOME"); !home.empty())
    return {home / ".local/state/ug-tune"};
  Refuse("no folder for the cache: set UG_TUNE_HOME or HOME");
}

void Home::Create() const {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all);
  if (error) Refuse("cannot create {}: {}; set UG_TUNE_HOME", folder.string(), error.message());
}

fs::path Home::socket() const {
  fs::path path = folder / "ug-tuned.sock";
  if (path.string().size() >= sizeof(sockaddr_un::sun_path))
    Refuse("{} is too long for a Unix socket; set UG_TUNE_HOME to a shorter path", path.string());
  return path;
}

}  // namespace ugtune
