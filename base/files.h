#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ugtune {

// Both name the path and the system's reason when they fail.
std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

// As WriteFile, but a failure leaves an earlier file whole.
void ReplaceFile(const std::filesystem::path& path, std::string_view bytes);

// `text` without a leading UTF-8 byte order mark.
std::string_view WithoutBom(std::string_view text);

// The folder of the running executable, where its sibling programs lie.
std::filesystem::path ProgramFolder();

// A private folder that is removed with its owner.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Empty if it is not set.
std::string EnvironmentVariable(const char* name);

// Where the daemon keeps its state: $UG_TUNE_HOME, else ug-tune under the XDG state folder.
struct Home {
  // The exit status of a daemon that finds another one serving its folder.
  static constexpr int kExitAlreadyServed = 3;

  std::filesystem::path folder;

  static Home FromEnvironment();
  // Makes the folder, for its owner alone, if it is missing.
  void Create() const;

  std::filesystem::path socket() const;
  std::string address() const { return "unix:" + socket().string(); }
  std::filesystem::path cache() const { return folder / "cache.db"; }
  std::filesystem::path log() const { return folder / "ug-tuned.log"; }
  std::filesystem::path config() const { return folder / "ug-tuned.conf"; }
  std::filesystem::path scratch() const { return folder / "ug-tuned.tmp"; }
  std::filesystem::path lock() const { return folder / "ug-tuned.lock"; }
};

}  // namespace ugtune
