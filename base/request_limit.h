#pragma once

namespace ugtune {

// The daemon refuses a larger message unread, and so cannot say what made it large.
constexpr int kLargestRequestBytes = 64 << 20;
// Of all the pieces of an import.
constexpr unsigned kLargestImportBytes = 1 << 30;

}  // namespace ugtune
