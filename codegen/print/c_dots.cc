// How C spells the rows of CpuAtoms(), and the loads that feed them.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "codegen/print/c_helper.h"

namespace ugtune {
namespace {

// In these bodies, `a` and `b` are the words and `c` the sums. $R is the constraint of a register.
struct DotSpelling {
  std::string_view format;
  Features needs;
  int most_lanes;
  std::string_view condition;
  std::string_view body;
};

constexpr auto kDotSpellings = std::to_array<DotSpelling>({
    {"bf16", kAvx512Bf16, 16, "defined(__AVX512BF16__) && defined(__AVX512VL__)",
     R"(__asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;)"},
    {"u8s8", kAvx512Vnni, 16, "defined(__AVX512VNNI__) && defined(__AVX512VL__)",
     R"(__asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;)"},
    {"u8s8", kAvxVnni, 8, "defined(__AVXVNNI__)",
     R"(__asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b)); return c;)"},
    {"s8", kNeonDot, 4, "defined(__ARM_FEATURE_DOTPROD)",
     R"(__asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b)); return c;)"},
    {"u7s8", kAvx2, 16, "",
     R"($T t; __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0")"
     R"( : "+$R"(c), "=&$R"(t) : "$R"(a), "$R"(b), "$R"(($T){0} + 0x10001)); return c;)"},
    {"u7s8_halves", kAvx2, 16, "",
     R"($T t; __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0")"
     R"( : "+$R"(c), "=&$R"(t) : "$R"(a), "$R"(b)); return c;)"},
    {"s16", kAvx2, 16, "",
     R"($T t; __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0")"
     R"( : "+$R"(c), "=&$R"(t) : "$R"(a), "$R"(b)); return c;)"},
    // The even bytes and the odd ones, each widened in place.
    {"s8", kAvx2, 16, "",
     R"(typedef short S __attribute__((vector_size(sizeof c)));
  typedef unsigned short U __attribute__((vector_size(sizeof c)));
  $T t; __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0; vpmaddwd %5, %4, %1; vpaddd %1, %0, %0"
    : "+$R"(c), "=&$R"(t) : "$R"((S)((U)a << 8) >> 8), "$R"((S)((U)b << 8) >> 8), "$R"((S)a >> 8), "$R"((S)b >> 8));
  return c;)"},
});

std::string TwinOfFloats(const std::string& words) {
  const auto half = [&](const char* bits) {
    return fmt::format("((union {{ {} bits; $T real; }}){{{}}}).real", words, bits);
  };
  return fmt::format("return c + {} * {} + {} * {};", half("a & 0xffff0000"),
                     half("b & 0xffff0000"), half("a << 16"), half("b << 16"));
}

// In unsigned words, which wrap. With `in_halves`, each half of a sum takes just its own products.
std::string TwinOfIntegers(const Atom& row, const std::string& words, bool in_halves) {
  const int64_t width = 32 / row.depth();
  const auto products = [&](int64_t first, int64_t end) {
    std::string text;
    for (int64_t above = first; above < end; above += width) {
      const auto element = [&](const char* word, const Interval& range) {
        return fmt::format("({})(({})({} << {}) >> {})", words, range.min < 0 ? "$T" : words, word,
                           above, 32 - width);
      };
      text +=
          fmt::format("\n    + {} * {}", element("a", row.ranges[0]), element("b", row.ranges[1]));
    }
    return text;
  };
  if (!in_halves) return fmt::format("return ($T)(({})c{});", words, products(0, 32));
  return fmt::format("return ($T)(((({0})c >> 16){1}) << 16 | ((({0})c{2}) & 0xffff));", words,
                     products(0, 16), products(16, 32));
}

}  // namespace

Helper DotHelper(Expr dot, Dialect& dialect) {
  const Atom& row = Atoms()[dot->id];
  const bool in_halves = dot->integer != 0;
  const std::string format = fmt::format("{}{}", row.format, in_halves ? "_halves" : "");
  const auto* spelling = std::ranges::find_if(kDotSpellings, [&](const DotSpelling& known) {
    return known.format == format && known.needs == row.needs;
  });
  if (spelling == kDotSpellings.end()) Broken("the dot of {} has no spelling", row.format);
  const std::string words = dialect.TypeName(DType::kU32, dot->lanes);
  Helper helper = {fmt::format("dot_{}", format), fmt::format("$T @({0} a, {0} b, $T c)", words),
                   IsFloat(row.sums) ? TwinOfFloats(words) : TwinOfIntegers(row, words, in_halves)};
  // gcc 12 gets the sums wrong if it vectorizes a loop of these.
  if (dot->lanes == 1 && !IsFloat(row.sums))
    helper.portable.insert(0, R"(__asm__("" : "+r"(b)); )");
  if (dot->lanes == 1 || dot->lanes > spelling->most_lanes) return helper;
  const char* by_width = dot->lanes == 16 ? "defined(__AVX512BW__)" : "defined(__AVX2__)";
  helper.condition = spelling->condition.empty() ? by_width : spelling->condition;
  helper.fast = spelling->body;
  return helper;
}

// clang finds the inserts from memory by itself. gcc would move each lane alone.
Helper JoinHelper(Expr pack, Dialect& dialect) {
  const std::string floats = dialect.TypeName(DType::kF32, 4);
  std::vector<std::string> parameters;
  std::vector<std::string> lanes;
  const bool widest = pack->lanes == 16;
  std::string fast =
      fmt::format("{} r = __builtin_ia32_ps{}_ps(({})q0);",
                  dialect.TypeName(DType::kF32, pack->lanes), 32 * pack->lanes, floats);
  for (int quad = 0; quad < Count(pack->args); ++quad) {
    parameters.push_back(fmt::format("{} q{}", dialect.TypeName(pack->type, 4), quad));
    for (int lane = 0; lane < 4; ++lane) lanes.push_back(fmt::format("q{}[{}]", quad, lane));
    if (quad == 0) continue;
    fast += fmt::format(" r = __builtin_ia32_{0}(r, ({1})q{2}, {2}{3});",
                        widest ? "insertf32x4_mask" : "vinsertf128_ps256", floats, quad,
                        widest ? ", r, -1" : "");
  }
  return {"join", fmt::format("$T @({})", fmt::join(parameters, ", ")),
          fmt::format("return ($T){{{}}};", fmt::join(lanes, ", ")),
          fmt::format("defined({}) && !defined(__clang__)", widest ? "__AVX512F__" : "__AVX2__"),
          fast + " return ($T)r;"};
}

}  // namespace ugtune
