#include "codegen/print/c_tiles.h"

#include <fmt/core.h>

#include <string_view>

namespace ugtune {
namespace {

// They follow Intel's manual, and trap where it says that the instruction faults. As there, what
// lies outside a tile's shape is zero.
constexpr std::string_view kTwinTiles = R"(typedef struct {
  unsigned char palette, first_row, reserved[14];
  unsigned short row_bytes[16];
  unsigned char rows[16];
} ug_tile_shapes;
typedef struct {
  ug_tile_shapes shapes;
  unsigned words[8][16][16];
} ug_twins;
#define UG_TWIN static __attribute__((noinline, unused)) void
#define ug_twin_require(holds) if (!(holds)) __builtin_trap()
UG_TWIN ug_twin_release(ug_twins* s) { __builtin_memset(s, 0, sizeof *s); }
UG_TWIN ug_twin_configure(ug_twins* s, const ug_tile_shapes* shapes) {
  ug_twin_release(s);
  if (shapes->palette == 0) return;
  ug_twin_require(shapes->palette == 1);
  for (int i = 0; i < 14; ++i) ug_twin_require(shapes->reserved[i] == 0);
  for (int t = 0; t < 16; ++t) {
    ug_twin_require(shapes->row_bytes[t] <= (t < 8 ? 64 : 0) && shapes->rows[t] <= 16);
    ug_twin_require((shapes->row_bytes[t] == 0) == (shapes->rows[t] == 0));
  }
  s->shapes = *shapes;
}
UG_TWIN ug_twin_zero(ug_twins* s, int t) {
  ug_twin_require(t >= 0 && t < 8 && s->shapes.rows[t] > 0);
  __builtin_memset(s->words[t], 0, sizeof s->words[t]);
  s->shapes.first_row = 0;
}
UG_TWIN ug_twin_move(ug_twins* s, int t, const void* from, void* to, long long stride) {
  ug_twin_require(t >= 0 && t < 8 && s->shapes.first_row < s->shapes.rows[t] && s->shapes.row_bytes[t] % 4 == 0);
  for (int m = s->shapes.first_row; m < s->shapes.rows[t]; ++m) {
    __builtin_memcpy(to ? (char*)to + m * stride : (char*)s->words[t][m],
                     to ? (const char*)s->words[t][m] : (const char*)from + m * stride, s->shapes.row_bytes[t]);
  }
  s->shapes.first_row = 0;
}
UG_TWIN ug_twin_require_product(ug_twins* s, int c, int a, int b) {
  const ug_tile_shapes* z = &s->shapes;
  ug_twin_require((a | b | c) >= 0 && (a | b | c) < 8 && c != a && c != b && a != b);
  ug_twin_require(z->rows[c] > 0 && z->rows[c] == z->rows[a] && 4 * z->rows[b] == z->row_bytes[a]);
  ug_twin_require(z->row_bytes[c] == z->row_bytes[b] && z->row_bytes[c] % 4 == 0);
  s->shapes.first_row = 0;
}
UG_INLINE float ug_twin_real(unsigned x) { float r; __builtin_memcpy(&r, &x, 4); return r; }
UG_INLINE unsigned ug_twin_bits(float x) { unsigned r; __builtin_memcpy(&r, &x, 4); return r; }
UG_INLINE float ug_twin_flushed(unsigned x) { return ug_twin_real(x & (x & 0x7f800000 ? ~0u : 1u << 31)); }
UG_INLINE float ug_twin_add(float x, float y) { return ug_twin_flushed(ug_twin_bits(x + y)); }
UG_TWIN ug_twin_bf16(ug_twins* s, int c, int a, int b) {
  ug_twin_require_product(s, c, a, b);
  for (int m = 0; m < s->shapes.rows[c]; ++m) {
    float even[16] = {0}, odd[16] = {0};
    for (int k = 0; k < 16; ++k) {
      const unsigned x = s->words[a][m][k], *y = s->words[b][k];
      for (int n = 0; n < 16; ++n) {
        even[n] = ug_twin_add(even[n], ug_twin_flushed(x << 16) * ug_twin_flushed(y[n] << 16));
        odd[n] = ug_twin_add(odd[n], ug_twin_flushed(x & 0xffff0000) * ug_twin_flushed(y[n] & 0xffff0000));
      }
    }
    for (int n = 0; n < s->shapes.row_bytes[c] / 4; ++n)
      s->words[c][m][n] = ug_twin_bits(ug_twin_add(ug_twin_flushed(s->words[c][m][n]), ug_twin_add(even[n], odd[n])));
  }
}
/* A sign is 128 for signed bytes, and 0 for unsigned ones. */
UG_TWIN ug_twin_bytes(ug_twins* s, int c, int a, int b, unsigned sign_of_a, unsigned sign_of_b) {
  ug_twin_require_product(s, c, a, b);
  for (int m = 0; m < 16; ++m) {
    unsigned sums[16] = {0};
    for (int k = 0; k < 64; ++k) {
      const unsigned x = ((s->words[a][m][k / 4] >> k % 4 * 8 & 255) ^ sign_of_a) - sign_of_a;
      for (int n = 0; n < 16; ++n)
        sums[n] += x * (((s->words[b][k / 4][n] >> k % 4 * 8 & 255) ^ sign_of_b) - sign_of_b);
    }
    for (int n = 0; n < 16; ++n) s->words[c][m][n] += sums[n];
  }
}
)";

// Debian 12's own clang has the second spelling.
constexpr std::string_view kTileChoice = R"(#if defined(__AMX_TILE__) || defined(__AMXTILE__)
/* Linux wants a process to ask first: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). */
UG_INLINE int ug_tiles_permitted(void) {
#if defined(__linux__)
  static long known = 1;
  long answer = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  if (answer > 0) {
    __asm__ volatile("syscall" : "=a"(answer) : "0"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
    __atomic_store_n(&known, answer, __ATOMIC_RELEASE);
  }
  return answer == 0;
#else
  return 1;
#endif
}
#define UG_TILE(twin, ...) do { if (__builtin_expect(ug_real_tiles, 1)) __asm__ volatile(__VA_ARGS__); else twin; } while (0)
#else
#define ug_tiles_permitted() 0
#define UG_TILE(twin, ...) twin
#endif
)";

// gcc 12's intrinsics do not say that a tile's load reads memory, so these are written out.
constexpr std::string_view kTileMacros =
    R"c(#define ug_tile_configure(shapes) UG_TILE(ug_twin_configure(&ug_twin, &shapes), "ldtilecfg %0" : : "m"(shapes))
#define ug_tile_release() UG_TILE(ug_twin_release(&ug_twin), "tilerelease")
#define ug_tile_zero(t) UG_TILE(ug_twin_zero(&ug_twin, t), "tilezero %%tmm%c0" : : "i"(t))
#define UG_TILE_MOVE(text, t, p, from, to, stride) \
  UG_TILE(ug_twin_move(&ug_twin, t, from, to, stride), text : : "i"(t), "r"(p), "r"((long long)(stride)) : "memory")
#define ug_tile_load(t, p, stride) UG_TILE_MOVE("tileloadd (%1,%2,1), %%tmm%c0", t, p, p, 0, stride)
#define ug_tile_load_once(t, p, stride) UG_TILE_MOVE("tileloaddt1 (%1,%2,1), %%tmm%c0", t, p, p, 0, stride)
#define ug_tile_store(t, p, stride) UG_TILE_MOVE("tilestored %%tmm%c0, (%1,%2,1)", t, p, 0, p, stride)
#define UG_TILE_DOT(twin, name, c, a, b) UG_TILE(twin, name " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b))
#define ug_tile_bf16(c, a, b) UG_TILE_DOT(ug_twin_bf16(&ug_twin, c, a, b), "tdpbf16ps", c, a, b)
#define ug_tile_s8s8(c, a, b) UG_TILE_DOT(ug_twin_bytes(&ug_twin, c, a, b, 128, 128), "tdpbssd", c, a, b)
#define ug_tile_s8u8(c, a, b) UG_TILE_DOT(ug_twin_bytes(&ug_twin, c, a, b, 128, 0), "tdpbsud", c, a, b)
#define ug_tile_u8s8(c, a, b) UG_TILE_DOT(ug_twin_bytes(&ug_twin, c, a, b, 0, 128), "tdpbusd", c, a, b)
#define ug_tile_u8u8(c, a, b) UG_TILE_DOT(ug_twin_bytes(&ug_twin, c, a, b, 0, 0), "tdpbuud", c, a, b)
#define ug_tile_begin() \
  static const ug_tile_shapes ug_largest = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}}; \
  __attribute__((unused)) const int ug_real_tiles = ug_tiles_permitted(); \
  ug_twins ug_twin; \
  ug_tile_configure(ug_largest))c";

}  // namespace

std::string TileInstructions() {
  return fmt::format("{}{}{}", kTwinTiles, kTileChoice, kTileMacros);
}

}  // namespace ugtune
