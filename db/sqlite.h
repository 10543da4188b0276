#pragma once

#include <cstdint>
#include <filesystem>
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

// One SQLite connection. Errors name its file.
class Database {
 public:
  explicit Database(const std::filesystem::path& path);

  // Values are bound to the statement's `?` marks, and never become part of its text.
  Rows Query(const std::string& sql, const std::vector<SqlValue>& values = {});
  void Execute(const std::string& sql, const std::vector<SqlValue>& values = {}) {
    Query(sql, values).Next();
  }
  // Several statements, with no values.
  void ExecuteScript(const std::string& sql);

 private:
  std::shared_ptr<sqlite3> connection_;
};

}  // namespace ugtune
