#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "ugtune/v1/artifact.pb.h"

// What one copy of Hopper's copy engine moves.
namespace ugtune::emu {

// Gives the bytes at an offset from the tensor's first element.
using RowReader = std::function<const char*(int64_t offset, int bytes)>;
// Gives the chunk at a shared address.
using ChunkWriter = std::function<char*(int address)>;

// The map must have no flaw. Copies the box at `corner` to the shared address `to`, and gives its
// bytes.
int CopyBox(const v1::Argument::TensorMap& map, std::span<const int> corner, int to,
            const RowReader& read, const ChunkWriter& write);

}  // namespace ugtune::emu
