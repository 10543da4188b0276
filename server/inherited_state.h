#pragma once

// What a process passes on to the programs that it starts. Call these before any thread is started.
namespace ugtune {

// Undoes what no daemon can work with: an ignored SIGCHLD, a small stack and few descriptors.
void RepairInheritedState();

// For a daemon that outlives the client that happened to start it, and serves others: also drops
// that one's cores, priority, soft limits, ignored signals and OpenMP settings.
void DropInheritedState();

}  // namespace ugtune
