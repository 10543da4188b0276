#pragma once

#include "base/files.h"
#include "base/process.h"

// The daemon that clients start for themselves.
namespace ugtune {

// It holds -1 if nothing listens there.
Descriptor ConnectTo(const std::string& socket_path);
// Throws if the socket is another user's: a client runs the code that its daemon sends.
bool IsListening(const Home& home);
// Starts `programs`/ug-tuned unless one listens. Any number of clients may do this at once.
void StartDaemon(const Home& home, const std::filesystem::path& programs);
// Returns when a daemon that was told to stop has let go of the folder.
void AwaitExit(const Home& home);

}  // namespace ugtune
