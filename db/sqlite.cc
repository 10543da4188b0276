#include "db/sqlite.h"

#include <sqlite3.h>

#include "base/error.h"
#include "base/file_system.h"
#include "base/util.h"

namespace ugtune {
namespace {

// How long to wait for someone's own sqlite3 session to let go of a lock.
constexpr int kBusyMilliseconds = 10000;

void Check(int result, sqlite3* connection) {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  const std::string reason = sqlite3_errmsg(connection);
  const std::string path = sqlite3_db_filename(connection, "main");
  if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB) {
    Fail(
        ErrorCode::kDamaged,
        "the cache {} is damaged ({}), and is left as it is: stop the daemon, move the file aside, "
        "and save what `sqlite3 FILE .recover` finds",
        path, reason);
  }
  if (result == SQLITE_FULL || result == SQLITE_IOERR ||
      (result == SQLITE_CANTOPEN && MeansAFullDisk(sqlite3_system_errno(connection)))) {
    Fail(ErrorCode::kExhausted,
         "cannot use the cache {} ({}): its disk is full or failing; what it held is unchanged",
         path, reason);
  }
  Broken("the cache {}: {}", path, reason);
}

}  // namespace

bool Rows::Next() {
  const int result = sqlite3_step(statement_.get());
  Check(result, sqlite3_db_handle(statement_.get()));
  return result == SQLITE_ROW;
}

std::string Rows::Text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_.get(), column));
}

double Rows::Real(int column) const { return sqlite3_column_double(statement_.get(), column); }
int64_t Rows::Integer(int column) const { return sqlite3_column_int64(statement_.get(), column); }

Database::Database(const std::filesystem::path& path) {
  sqlite3* connection = nullptr;
  const int result = sqlite3_open(path.c_str(), &connection);
  connection_ = {connection, sqlite3_close_v2};
  if (result != SQLITE_OK) Broken("the cache {}: {}", path.string(), sqlite3_errstr(result));
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
}

Rows Database::Query(const std::string& sql, const std::vector<SqlValue>& values) {
  std::shared_ptr<sqlite3_stmt>& kept = statements_[sql];
  sqlite3_stmt* statement = kept.get();
  if (statement == nullptr) {
    Check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr),
          connection_.get());
    kept = {statement, sqlite3_finalize};
  }
  Rows rows;
  rows.statement_ = {statement, [kept](sqlite3_stmt*) { sqlite3_reset(kept.get()); }};
  for (int mark = 1; mark <= Count(values); ++mark) {
    // NOLINTBEGIN(performance-no-int-to-ptr): SQLITE_TRANSIENT is one.
    const Overloaded bind = {
        [&](std::nullptr_t) { return sqlite3_bind_null(statement, mark); },
        [&](int64_t value) { return sqlite3_bind_int64(statement, mark, value); },
        [&](double value) { return sqlite3_bind_double(statement, mark, value); },
        [&](const std::string& text) {
          return sqlite3_bind_text(statement, mark, text.data(), Count(text), SQLITE_TRANSIENT);
        },
        [&](const Blob& blob) {
          return sqlite3_bind_blob(statement, mark, blob.bytes.data(), Count(blob.bytes),
                                   SQLITE_TRANSIENT);
        }};
    // NOLINTEND(performance-no-int-to-ptr)
    Check(std::visit(bind, values[mark - 1]), connection_.get());
  }
  return rows;
}

int64_t Database::Execute(const std::string& sql, const std::vector<SqlValue>& values) {
  Query(sql, values).Next();
  return sqlite3_changes(connection_.get());
}

int64_t Database::Number(const std::string& sql, const std::vector<SqlValue>& values) {
  Rows rows = Query(sql, values);
  return rows.Next() ? rows.Integer(0) : 0;
}

void Database::Atomically(const std::function<void()>& changes) {
  ExecuteScript("PRAGMA synchronous = FULL; BEGIN IMMEDIATE");
  try {
    changes();
    ExecuteScript("COMMIT; PRAGMA synchronous = NORMAL");
  } catch (...) {
    // Some errors have rolled it back already.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

std::string Database::path() const { return sqlite3_db_filename(connection_.get(), "main"); }

void Database::ExecuteScript(const std::string& sql) {
  Check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr), connection_.get());
}

bool FindsRoom(const std::function<void()>& task) {
  try {
    task();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExhausted) throw;
    return false;
  }
}

}  // namespace ugtune
