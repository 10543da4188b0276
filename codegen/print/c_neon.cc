// The helpers whose portable bodies gcc would run lane by lane on ARM.
#include "codegen/print/c_neon.h"

#include <map>

namespace ugtune {

std::string_view NeonBody(std::string_view helper) {
  // Four bytes pass as a float, since gcc holds so short a vector in an integer register.
  static constexpr std::string_view kNarrowToBytes =
      R"(union { float bits; $T lanes; } r; __asm__("xtn %0.4h, %1.4s\n\txtn %0.8b, %0.8h" : )"
      R"("=w"(r.bits) : "w"(x)); return r.lanes;)";
  static const std::map<std::string_view, std::string_view> kBodies = {
      // A builtin, so that a broadcast factor can become a lane of the instruction.
      {"ug_fmaf_f32x4", R"(
#if !defined(__clang__)
  return __builtin_aarch64_fmav4sf(a, b, c);
#elif __clang_major__ >= 17
  return __builtin_elementwise_fma(a, b, c);
#else
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b)); return c;
#endif)"},
      {"ug_sqrtf_f32x4", R"($T r; __asm__("fsqrt %0.4s, %1.4s" : "=w"(r) : "w"(a)); return r;)"},
      {"ug_floorf_f32x4", R"($T r; __asm__("frintm %0.4s, %1.4s" : "=w"(r) : "w"(a)); return r;)"},
      {"ug_ceilf_f32x4", R"($T r; __asm__("frintp %0.4s, %1.4s" : "=w"(r) : "w"(a)); return r;)"},
      {"ug_truncf_f32x4", R"($T r; __asm__("frintz %0.4s, %1.4s" : "=w"(r) : "w"(a)); return r;)"},
      {"ug_rintf_f32x4", R"($T r; __asm__("frintn %0.4s, %1.4s" : "=w"(r) : "w"(a)); return r;)"},
      {"ug_any_f32x4", R"($M r; __asm__("umaxv %s0, %1.4s" : "=w"(r) : "w"(m)); return r[0];)"},
      {"ug_from_f16_f32x1", "return ((union { unsigned short bits; __fp16 half; }){x}).half;"},
      {"ug_from_f32_f16x1", "return ((union { __fp16 half; unsigned short bits; }){x}).bits;"},
      {"ug_from_f16_f32x4", R"($T r; __asm__("fcvtl %0.4s, %1.4h" : "=w"(r) : "w"(x)); return r;)"},
      {"ug_from_f32_f16x4", R"($T r; __asm__("fcvtn %0.4h, %1.4s" : "=w"(r) : "w"(x)); return r;)"},
      {"ug_widen_bf16_i32x4",
       R"($T r; __asm__("uxtl %0.4s, %1.4h" : "=w"(r) : "w"(x)); return r;)"},
      {"ug_widen_i16_i32x4", R"($T r; __asm__("sxtl %0.4s, %1.4h" : "=w"(r) : "w"(x)); return r;)"},
      {"ug_widen_i8_i32x4",
       R"($T r; __asm__("sxtl %0.8h, %1.8b\n\tsxtl %0.4s, %0.4h" : "=w"(r) : )"
       R"("w"(((union { __typeof__(x) lanes; float bits; }){x}).bits)); return r;)"},
      {"ug_widen_u8_i32x4",
       R"($T r; __asm__("uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h" : "=w"(r) : )"
       R"("w"(((union { __typeof__(x) lanes; float bits; }){x}).bits)); return r;)"},
      {"ug_narrow_i8x4", kNarrowToBytes},
      {"ug_narrow_u8x4", kNarrowToBytes},
  };
  const auto found = kBodies.find(helper);
  return found == kBodies.end() ? "" : found->second;
}

}  // namespace ugtune
