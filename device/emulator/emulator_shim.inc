// Goes before CUDA source that the host compiler builds for the emulator. It gives CUDA's words
// and the generator's prelude their CPU twins, over the functions that twins.cc exports.
#define UG_EMULATED
// Each use must be a place of its own in the code, which is how accesses are grouped into requests.
#define UG_INLINE static inline __attribute__((always_inline))
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Or the compiler could keep a load across a barrier.
#define __restrict__

extern "C" {
unsigned ug_emu_geometry(int which);
void ug_emu_argument(int position, void* value, int bytes);
void* ug_emu_shared(int offset, int bytes);
void ug_emu_access(const void* address, void* value, int bytes, bool writes);
void ug_emu_atomic_add(void* address, const void* value, const char* type);
unsigned ug_emu_shared_address(const void* address);
void ug_emu_barrier();
void ug_emu_named_barrier(int id, int threads);
void ug_emu_sync_warp();
void ug_emu_shuffle(void* value, int bytes, int lane, bool relative);
void ug_emu_copy(void* to, const void* from, int bytes, bool reads);
void ug_emu_commit();
void ug_emu_wait(int pending);
void ug_emu_ldmatrix(const void* row, void* registers, int count, bool transposed);
void ug_emu_mma(const char* type, int depth, const unsigned* registers, int count, void* sums);
void ug_emu_proxy_fence();
void ug_emu_mbarrier_init(void* mbarrier, int arrivals);
void ug_emu_mbarrier_fence();
void ug_emu_mbarrier_arrive(void* mbarrier, int bytes);
void ug_emu_mbarrier_wait(void* mbarrier, int parity);
void ug_emu_tensor_copy(void* to, const void* map, void* mbarrier, const int* corner, int rank);
void ug_emu_wgmma(const char* type, bool adds, bool transposes_a, bool transposes_b, unsigned long long a, unsigned long long b,
                  const void* const* registers, int factors, int sums);
void ug_emu_wgmma_fence();
void ug_emu_wgmma_commit();
void ug_emu_wgmma_wait(int pending);
void ug_emu_set_registers(int count, bool grows);
void ug_emu_flops(int flops);
float ug_emu_widen(unsigned short bits, bool brain);
unsigned short ug_emu_narrow(float value, bool brain);
}

struct ug_dim3 { unsigned x, y, z; };
#define threadIdx (ug_dim3{ug_emu_geometry(0), 0, 0})
#define blockIdx (ug_dim3{ug_emu_geometry(1), 0, 0})
#define blockDim (ug_dim3{ug_emu_geometry(2), 1, 1})
#define gridDim (ug_dim3{ug_emu_geometry(3), 1, 1})
#define __syncthreads ug_emu_barrier
#define __syncwarp ug_emu_sync_warp
#define ug_sync_warp ug_emu_sync_warp
#define ug_named_barrier ug_emu_named_barrier

template <class T> T __shfl_xor_sync(unsigned, T value, int lane_xor) {
  ug_emu_shuffle(&value, sizeof value, lane_xor, true);
  return value;
}
template <class T> T __shfl_sync(unsigned, T value, int lane) {
  ug_emu_shuffle(&value, sizeof value, lane, false);
  return value;
}
#define __shfl_xor(...) __shfl_xor_sync(0, __VA_ARGS__)

// A thread is never interrupted between a barrier or a warp's instruction and the next.
template <class T> void atomicOr(T* address, T value) { *address |= value; }
template <class T> void atomicMax(T* address, T value) { if (*address < value) *address = value; }

#define UG_ATOMIC(type, T) UG_INLINE void ug_atomic_add_##type(T* address, T value) { ug_emu_atomic_add(address, &value, #type); }
UG_ATOMIC(f16, unsigned short) UG_ATOMIC(bf16, unsigned short) UG_ATOMIC(f32, float) UG_ATOMIC(f64, double)
UG_ATOMIC(i8, signed char) UG_ATOMIC(u8, unsigned char) UG_ATOMIC(i16, short) UG_ATOMIC(i32, int) UG_ATOMIC(u32, unsigned) UG_ATOMIC(i64, long long)

template <class T> T* ug_shared(int offset, int bytes) { return (T*)ug_emu_shared(offset, bytes); }
#define ug_shared_address ug_emu_shared_address

// One access of the whole width, which the compiler would split into scalars.
template <class T, int N> struct ug_pack { T v[N]; };
template <int N, class T> UG_INLINE ug_pack<T, N> ug_load(const T* address) {
  ug_pack<T, N> value;
  ug_emu_access(address, &value, sizeof value, false);
  return value;
}
template <int N, class T> UG_INLINE void ug_store(T* address, ug_pack<T, N> value) {
  ug_emu_access(address, &value, sizeof value, true);
}

template <int N> UG_INLINE void ug_copy(void* to, const void* from, bool reads) { ug_emu_copy(to, from, N, reads); }
#define ug_commit ug_emu_commit
template <int N> void ug_wait() { ug_emu_wait(N); }

template <int N> UG_INLINE ug_pack<unsigned, N> ug_ldmatrix(const void* row, bool transposed) {
  ug_pack<unsigned, N> registers;
  ug_emu_ldmatrix(row, &registers, N, transposed);
  return registers;
}
#define ug_ldmatrix_x1_plain(row) ug_ldmatrix<1>(row, false).v[0]
#define ug_ldmatrix_x1_trans(row) ug_ldmatrix<1>(row, true).v[0]
#define ug_ldmatrix_x2_plain(row) ug_ldmatrix<2>(row, false)
#define ug_ldmatrix_x2_trans(row) ug_ldmatrix<2>(row, true)
#define ug_ldmatrix_x4_plain(row) ug_ldmatrix<4>(row, false)
#define ug_ldmatrix_x4_trans(row) ug_ldmatrix<4>(row, true)

// These touch only their own stack, so their accesses need no checks.
#define UG_UNCHECKED __attribute__((no_sanitize("thread")))
template <class To, class T> UG_UNCHECKED To ug_bits(T x) { return __builtin_bit_cast(To, x); }
template <class Sum = float, class... T> UG_UNCHECKED ug_pack<Sum, 4> ug_mma(const char* type, int depth, T... x) {
  const unsigned registers[] = {ug_bits<unsigned>(x)...};
  ug_pack<Sum, 4> sums;
  ug_emu_mma(type, depth, registers, sizeof...(x), &sums);
  return sums;
}
#define ug_mma_m16n8k16_f16(...) ug_mma("f16", 16, __VA_ARGS__)
#define ug_mma_m16n8k16_bf16(...) ug_mma("bf16", 16, __VA_ARGS__)
#define ug_mma_m16n8k8_f16(...) ug_mma("f16", 8, __VA_ARGS__)
#define ug_mma_m16n8k8_tf32(...) ug_mma("f32", 8, __VA_ARGS__)
#define ug_mma_m16n8k32_s8(...) ug_mma<int>("i8", 32, __VA_ARGS__)

#define ug_proxy_fence ug_emu_proxy_fence
#define ug_mbarrier_init ug_emu_mbarrier_init
#define ug_mbarrier_init_fence ug_emu_mbarrier_fence
#define ug_mbarrier_arrive(...) ug_emu_mbarrier_arrive(__VA_ARGS__, 0)
#define ug_mbarrier_expect ug_emu_mbarrier_arrive
#define ug_mbarrier_wait ug_emu_mbarrier_wait

struct alignas(128) ug_tensor_map { unsigned long long opaque[16]; };
template <class... X> UG_UNCHECKED void ug_tensor_copy(void* to, const ug_tensor_map& map, long long* mbarrier, X... x) {
  const int corner[] = {(int)x...};
  ug_emu_tensor_copy(to, &map, mbarrier, corner, sizeof...(x));
}

// Registers go by their addresses, so the compiler keeps them in memory, where each use is seen.
#define UG_WGMMA(name, type, Sum, adds) \
  template <int TA, int TB, class... S> \
  UG_UNCHECKED void ug_wgmma_##name(unsigned long long a, unsigned long long b, S&... d) { \
    const void* const registers[] = {static_cast<Sum*>(&d)...}; \
    ug_emu_wgmma(type, adds, TA, TB, a, b, registers, 0, sizeof...(d)); \
  } \
  template <int TB, class A0, class A1, class A2, class A3, class... S> \
  UG_UNCHECKED void ug_wgmma_from_registers_##name(A0& a0, A1& a1, A2& a2, A3& a3, unsigned long long b, S&... d) { \
    static_assert(sizeof a0 == 4 && sizeof a1 == 4 && sizeof a2 == 4 && sizeof a3 == 4); \
    const void* const registers[] = {&a0, &a1, &a2, &a3, static_cast<Sum*>(&d)...}; \
    ug_emu_wgmma(type, adds, false, TB, 0, b, registers, 4, sizeof...(d)); \
  }
#define UG_WGMMAS(format, type, Sum) UG_WGMMA(format, type, Sum, true) UG_WGMMA(format##_anew, type, Sum, false)
UG_WGMMAS(f16, "f16", float) UG_WGMMAS(bf16, "bf16", float) UG_WGMMAS(tf32, "f32", float) UG_WGMMAS(s8, "i8", int)
#define ug_wgmma_fence ug_emu_wgmma_fence
#define ug_wgmma_commit ug_emu_wgmma_commit
template <int N> void ug_wgmma_wait() { ug_emu_wgmma_wait(N); }
template <class... T> void ug_hold(T&...) {}
template <int N> void ug_shrink_registers() { ug_emu_set_registers(N, false); }
template <int N> void ug_grow_registers() { ug_emu_set_registers(N, true); }

template <int N> UG_UNCHECKED ug_pack<unsigned short, N> ug_narrow(ug_pack<float, N> x, bool brain) {
  ug_pack<unsigned short, N> result;
  for (int i = 0; i < N; ++i) result.v[i] = ug_emu_narrow(x.v[i], brain);
  return result;
}
#define ug_from_f16(x) ug_emu_widen(x, false)
#define ug_from_bf16(x) ug_emu_widen(x, true)
inline unsigned short ug_narrow(float x, bool brain) { return ug_emu_narrow(x, brain); }
#define ug_to_f16(...) ug_narrow(__VA_ARGS__, false)
#define ug_to_bf16(...) ug_narrow(__VA_ARGS__, true)
#define __int_as_float(x) __builtin_bit_cast(float, (unsigned)(x))

#define UG_OPERATOR(name, symbol) \
  inline float __f##name##_rn(float a, float b) { return ug_emu_flops(1), a symbol b; } \
  inline double __d##name##_rn(double a, double b) { return ug_emu_flops(1), a symbol b; }
UG_OPERATOR(add, +) UG_OPERATOR(sub, -) UG_OPERATOR(mul, *) UG_OPERATOR(div, /)

// Just fma has three operands, and counts twice.
#define UG_LIBRARY(name) \
  template <class... T> float name##f(T... x) { return ug_emu_flops(1 + sizeof...(x) / 3), __builtin_##name##f(x...); } \
  template <class... T> double name(T... x) { return ug_emu_flops(1 + sizeof...(x) / 3), __builtin_##name(x...); }
UG_LIBRARY(exp) UG_LIBRARY(exp2) UG_LIBRARY(log) UG_LIBRARY(log2) UG_LIBRARY(sqrt) UG_LIBRARY(sin)
UG_LIBRARY(cos) UG_LIBRARY(tanh) UG_LIBRARY(erf) UG_LIBRARY(fabs) UG_LIBRARY(floor) UG_LIBRARY(pow)
UG_LIBRARY(fmin) UG_LIBRARY(fmax) UG_LIBRARY(fmod) UG_LIBRARY(fma) UG_LIBRARY(rint) UG_LIBRARY(ceil)
UG_LIBRARY(trunc) UG_LIBRARY(log1p) UG_LIBRARY(expm1) UG_LIBRARY(atan2)
inline float ug_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
// A product with a reciprocal, as the hardware's is, but of a significand so that it cannot overflow.
inline float ug_divide(float a, float b) {
  int exponent;
  const float inverse = 1 / __builtin_frexpf(b, &exponent);
  return ug_emu_flops(1), (float)__builtin_ldexp((double)a * inverse, __builtin_isfinite(b) ? -exponent : 0);
}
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
