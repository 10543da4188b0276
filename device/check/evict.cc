#include "device/check/evict.h"

namespace ugtune {

void Evict(Span span) {
  constexpr int64_t kLineBytes = 64;
#if defined(__x86_64__)
  for (int64_t at = 0; at < span.bytes; at += kLineBytes) __builtin_ia32_clflush(span.data + at);
  __builtin_ia32_mfence();
#elif defined(__aarch64__)
  for (int64_t at = 0; at < span.bytes; at += kLineBytes)
    __asm__ volatile("dc civac, %0" : : "r"(span.data + at) : "memory");
  __asm__ volatile("dsb ish" : : : "memory");
#endif
}

}  // namespace ugtune
