#pragma once

namespace ugtune {

// The daemon refuses a larger message unread, and so cannot say what made it large.
constexpr int kLargestRequestBytes = 64 << 20;

}  // namespace ugtune
