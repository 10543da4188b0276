#include "codegen/print/atomics.h"

#include <fmt/format.h>

#include <string_view>

#include "codegen/loops/atomic_add.h"
#include "codegen/print/dialect.h"

namespace ugtune {
namespace {

// No GPU adds bytes or short integers, so their word is swapped until no other thread has come
// between. It is aligned, so it lies in the element's own page.
constexpr std::string_view kUpdateInWord =
    R"(template <class T, class F> UG_INLINE void ug_update_in_word(T* p, F updated) {
  unsigned* const word = (unsigned*)((unsigned long long)p & ~3ull);
  const unsigned shift = 8 * ((unsigned long long)p & 3), mask = ((1u << 8 * sizeof(T)) - 1) << shift;
  unsigned seen = *word, old;
  do {
    old = seen;
    seen = atomicCAS(word, old, (old & ~mask) | ((unsigned)updated((T)(old >> shift)) << shift & mask));
  } while (seen != old);
})";

// HIP has no __CUDA_ARCH__, so it swaps too.
constexpr std::string_view kHalfAdd = R"(
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= {1}
  asm volatile("red.add.noftz.{0} [%0], %1;" :: "l"(p), "h"(x) : "memory");
#else
  ug_update_in_word(p, [=](unsigned short old) {{ return ug_to_{0}(ug_from_{0}(old) + ug_from_{0}(x)); }});
#endif
)";

}  // namespace

std::vector<std::string> AtomicAddDefinitions(DType type) {
  const auto function = [&](std::string_view body) {
    return fmt::format("UG_INLINE void ug_{0}{1}({2}* p, {2} x) {{ {3} }}", kAtomicAdd, Name(type),
                       ScalarTypeName(type), body);
  };
  if (type == DType::kI64)
    return {function("atomicAdd((unsigned long long*)p, (unsigned long long)x);")};
  if (SizeOf(type) >= 4) return {function("atomicAdd(p, x);")};
  return {
      std::string(kUpdateInWord),
      function(IsFloat(type) ? fmt::format(kHalfAdd, Name(type), type == DType::kF16 ? 700 : 900)
                             : "ug_update_in_word(p, [=](int old) { return old + x; });")};
}

}  // namespace ugtune
