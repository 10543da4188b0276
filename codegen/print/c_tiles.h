#pragma once

#include <string>

namespace ugtune {

// C that defines AMX's instructions as `ug_tile_NAME`. Twins take their place where the compiler
// may not use them, or Linux refuses. A function calls `ug_tile_begin` first, and `ug_tile_release`
// last.
std::string TileInstructions();

}  // namespace ugtune
