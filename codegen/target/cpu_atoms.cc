#include <fmt/core.h>

#include "codegen/target/atom.h"

namespace ugtune {
namespace {

constexpr Interval kU7 = {0, 127};
constexpr Interval kU8 = {0, 255};
constexpr Interval kS8 = {-128, 127};
constexpr Interval kS16 = {-32768, 32767};

// Each lane adds up the products of the elements of one word.
Atom Dot(std::string_view format, Features needs, double rate, int depth) {
  const Fragment word = {{}, {{false, depth, 1}}};
  return {"dot", format, DType::kBF16, DType::kF32, needs, rate, word, word};
}

Atom IntegerDot(std::string_view format, Features needs, double rate, Interval first,
                Interval second, int temporaries = 0) {
  Atom atom = Dot(format, needs, rate, first == kS16 ? 2 : 4);
  atom.type = first == kS16 ? DType::kI32 : DType::kI8;
  atom.sums = DType::kI32;
  atom.ranges = {first, second};
  atom.temporaries = temporaries;
  return atom;
}

// AMX does a dot for each row of A, column of B and word of their depth.
Atom Tiles(Atom dot) {
  const int depth = kTileSide * static_cast<int>(dot.depth());
  dot.shape = fmt::format("m{0}n{0}k{1}", kTileSide, depth);
  dot.a = dot.b = {{{false, kTileSide, depth}}, {{false, depth, 1}}};
  dot.c = {{{false, kTileSide, kTileSide}}, {{false, kTileSide, 1}}};
  return dot;
}

}  // namespace

std::vector<Atom> CpuAtoms() {
  return {
      // By Intel's manual, each takes 16 cycles.
      Tiles(Dot("bf16", kAmx, 16, 2)),
      Tiles(IntegerDot("s8s8", kAmx, 32, kS8, kS8)),
      Tiles(IntegerDot("s8u8", kAmx, 32, kS8, kU8)),
      Tiles(IntegerDot("u8s8", kAmx, 32, kU8, kS8)),
      Tiles(IntegerDot("u8u8", kAmx, 32, kU8, kU8)),
      Dot("bf16", kAvx512Bf16, 2, 2),
      IntegerDot("u8s8", kAvx512Vnni, 4, kU8, kS8),
      IntegerDot("u8s8", kAvxVnni, 4, kU8, kS8),
      IntegerDot("s8", kNeonDot, 4, kS8, kS8),
      // AVX2 adds two products of bytes in 16 bits, which saturate unless one factor has just 7.
      // Others are widened: as they are staged, or in each step.
      IntegerDot("u7s8", kAvx2, 2, kU7, kS8, 2),
      IntegerDot("s16", kAvx2, 2, kS16, kS16, 1),
      IntegerDot("s8", kAvx2, 1.5, kS8, kS8, 5),
  };
}

}  // namespace ugtune
