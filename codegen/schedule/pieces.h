#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/schedule/schedule.h"

namespace ugtune {

// A schedule for part of the ranges of a kernel's run-time sizes. Its program is the kernel's
// canonical form within that part, so a size of just 1 leaves no axis. A call runs the first piece
// that holds its sizes. A kernel of fixed sizes has one piece.
struct Piece {
  Program program;
  Schedule schedule;
};

// `whole` is the program of `kernel`, here and below.
Program ProgramWithin(const Kernel& kernel, const Program& whole, const std::vector<Size>& sizes);

// The `when` line that starts a piece. Empty if its sizes are the kernel's own.
std::string PrintWhen(const Program& whole, const std::vector<Size>& sizes, Naming naming);
std::string PrintPieces(const Program& whole, const std::vector<Piece>& pieces,
                        Naming naming = Naming::kCaller);
// Refuses pieces that leave a size without a schedule.
std::vector<Piece> ParsePieces(const Kernel& kernel, const Program& whole, std::string_view text,
                               std::string_view file_name = "<schedule>");

}  // namespace ugtune
