#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace ugtune {

struct Blob {
  std::string bytes;
};
using SqlValue = std::variant<std::nullptr_t, int64_t, double, std::string, Blob>;

// The rows of a running statement.
class Rows {
 public:
  // Moves to the next row, the first included. False when there is none.
  bool Next();
  std::string Text(int column) const;  // Or a blob's bytes.
  double Real(int column) const;
  int64_t Integer(int column) const;

 private:
  friend class Database;
  std::shared_ptr<sqlite3_stmt> statement_;
};

// One SQLite connection, for one thread at a time. Errors name its file.
class Database {
 public:
  explicit Database(const std::filesystem::path& path);

  // Values are bound to the statement's `?` marks, and never become part of its text. The statement
  // is kept for the next time, so its earlier Rows must be gone by then.
  Rows Query(const std::string& sql, const std::vector<SqlValue>& values = {});
  // Gives the number of rows changed.
  int64_t Execute(const std::string& sql, const std::vector<SqlValue>& values = {});
  // The first column of the first row, or 0.
  int64_t Number(const std::string& sql, const std::vector<SqlValue>& values = {});
  // Several statements, with no values.
  void ExecuteScript(const std::string& sql);
  // All of the changes reach the disk, or none if they throw. Other changes outlive a killed
  // process too, but a power cut may take the last of them.
  void Atomically(const std::function<void()>& changes);
  std::string path() const;

 private:
  std::shared_ptr<sqlite3> connection_;
  std::map<std::string, std::shared_ptr<sqlite3_stmt>> statements_;
};

// Runs a task that uses a Database. False if that failed for lack of room on the disk.
bool FindsRoom(const std::function<void()>& task);

}  // namespace ugtune
