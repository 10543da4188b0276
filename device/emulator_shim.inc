// Goes before CUDA source that the host compiler builds for the emulator. It gives CUDA's words
// and the generator's prelude their CPU twins, over the functions that emulator.cc exports.
#define UG_EMULATED
#define UG_INLINE static inline
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Or the compiler could keep a load across a barrier.
#define __restrict__

extern "C" {
unsigned ug_emu_geometry(int which);
void ug_emu_argument(int position, void* value, int bytes);
void* ug_emu_shared(int offset, int bytes);
void ug_emu_access(const void* address, void* value, int bytes, bool writes);
void ug_emu_barrier();
void ug_emu_shuffle(void* value, int bytes, int lane_xor);
float ug_emu_widen(unsigned short bits, bool brain);
unsigned short ug_emu_narrow(float value, bool brain);
}

struct ug_dim3 { unsigned x, y, z; };
#define threadIdx (ug_dim3{ug_emu_geometry(0), 0, 0})
#define blockIdx (ug_dim3{ug_emu_geometry(1), 0, 0})
#define blockDim (ug_dim3{ug_emu_geometry(2), 1, 1})
#define gridDim (ug_dim3{ug_emu_geometry(3), 1, 1})
#define __syncthreads ug_emu_barrier

template <class T> T __shfl_xor_sync(unsigned, T value, int lane_xor) {
  ug_emu_shuffle(&value, sizeof value, lane_xor);
  return value;
}

template <class T> T* ug_shared(int offset, int bytes) { return (T*)ug_emu_shared(offset, bytes); }

// One access of the whole width, which the compiler would split into scalars.
template <class T, int N> struct ug_pack { T v[N]; };
template <int N, class T> ug_pack<T, N> ug_load(const T* address) {
  ug_pack<T, N> value;
  ug_emu_access(address, &value, sizeof value, false);
  return value;
}
template <int N, class T> void ug_store(T* address, ug_pack<T, N> value) {
  ug_emu_access(address, &value, sizeof value, true);
}

#define ug_from_f16(x) ug_emu_widen(x, false)
#define ug_from_bf16(x) ug_emu_widen(x, true)
#define ug_to_f16(x) ug_emu_narrow(x, false)
#define ug_to_bf16(x) ug_emu_narrow(x, true)
#define __int_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))

#define UG_LIBRARY(name) \
  template <class... T> float name##f(T... x) { return __builtin_##name##f(x...); } \
  template <class... T> double name(T... x) { return __builtin_##name(x...); }
UG_LIBRARY(exp) UG_LIBRARY(exp2) UG_LIBRARY(log) UG_LIBRARY(log2) UG_LIBRARY(sqrt) UG_LIBRARY(sin)
UG_LIBRARY(cos) UG_LIBRARY(tanh) UG_LIBRARY(erf) UG_LIBRARY(fabs) UG_LIBRARY(floor) UG_LIBRARY(pow)
UG_LIBRARY(fmin) UG_LIBRARY(fmax) UG_LIBRARY(fmod) UG_LIBRARY(fma)
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))

template <class T> T ug_argument(int position) {
  T value;
  ug_emu_argument(position, &value, sizeof value);
  return value;
}
// Braces evaluate from left to right, as a call's arguments need not.
struct ug_call {
  template <class... T> ug_call(void (*kernel)(T...), T... arguments) { kernel(arguments...); }
};
template <class... T> void ug_invoke(void (*kernel)(T...)) {
  int position = 0;
  ug_call{kernel, ug_argument<T>(position++)...};
}
#define UG_EMULATE(entry) extern "C" void entry##_emulated(void* const*) { ug_invoke(entry); }
#line 1
