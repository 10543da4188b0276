// CUDA with no headers, and HIP. All that the host compiler cannot build (dynamic shared memory,
// wide accesses, inline PTX) is in the prelude, and has a twin in
// device/emulator/emulator_shim.inc.
#include <fmt/format.h>

#include <bit>
#include <optional>

#include "codegen/loops/atomic_add.h"
#include "codegen/print/atomics.h"
#include "codegen/print/dialect.h"
#include "codegen/print/ptx.h"
#include "codegen/target/atom.h"

namespace ugtune {
namespace {

constexpr std::string_view kShared =
    R"(extern __shared__ __align__(1024) unsigned char ug_shared_memory[];
template <class T> UG_INLINE T* ug_shared(int offset, int /* bytes */) { return (T*)(ug_shared_memory + offset); })";

constexpr std::string_view kPack =
    R"(template <class T, int N> struct alignas(sizeof(T) * N) ug_pack { T v[N]; };
template <int N, class T> UG_INLINE ug_pack<T, N> ug_load(const T* p) { return *(const ug_pack<T, N>*)p; }
template <int N, class T> UG_INLINE void ug_store(T* p, ug_pack<T, N> v) { *(ug_pack<T, N>*)p = v; })";

constexpr std::string_view kHalf =
    R"(UG_INLINE float ug_from_f16(unsigned short x) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
UG_INLINE unsigned short ug_to_f16(float x) { unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; })";

constexpr std::string_view kBfloat =
    R"(UG_INLINE float ug_from_bf16(unsigned short x) { return __int_as_float((unsigned)x << 16); }
UG_INLINE unsigned short ug_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r;
#else
  const unsigned bits = __float_as_int(x); return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
})";

constexpr std::string_view kPairs =
    R"(template <int N> UG_INLINE ug_pack<unsigned short, N> ug_to_{0}(ug_pack<float, N> x) {{
  union {{ ug_pack<unsigned short, N> all; unsigned pairs[N / 2]; }} r;
  for (int i = 0; i < N / 2; ++i)
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.{0}x2.f32 %0, %1, %2;" : "=r"(r.pairs[i]) : "f"(x.v[2 * i + 1]), "f"(x.v[2 * i]));
#else
    r.pairs[i] = ug_to_{0}(x.v[2 * i]) | (unsigned)ug_to_{0}(x.v[2 * i + 1]) << 16;
#endif
  return r.all;
}})";

constexpr std::string_view kHipHalf =
    R"(UG_INLINE float ug_from_f16(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
UG_INLINE unsigned short ug_to_f16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); })";

constexpr std::string_view kHipBfloat =
    R"(UG_INLINE float ug_from_bf16(unsigned short x) { return __uint_as_float((unsigned)x << 16); }
UG_INLINE unsigned short ug_to_bf16(float x) {
  const unsigned bits = __float_as_uint(x); return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
})";

constexpr std::string_view kHipPairs =
    R"(template <int N> UG_INLINE ug_pack<unsigned short, N> ug_to_{0}(ug_pack<float, N> x) {{
  ug_pack<unsigned short, N> r;
  for (int i = 0; i < N; ++i) r.v[i] = ug_to_{0}(x.v[i]);
  return r;
}})";

constexpr std::string_view kBits =
    R"(template <class To, class T> UG_INLINE To ug_bits(T x) { union { T from; To to; } u = {x}; return u.to; })";

// Within 2 ulp. The library's adds three instructions, for subnormal results.
constexpr std::string_view kExp2 =
    R"(UG_INLINE float ug_exp2(float x) { float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; })";

// Within 2 ulp. A correctly rounded one has a branch, which keeps an epilogue's from overlapping.
constexpr std::string_view kDivide =
    R"(UG_INLINE float ug_divide(float a, float b) { float r; asm("div.full.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; })";

// A copy that is masked off reads nothing, and writes zeros. Only 16 bytes can skip L1.
constexpr std::string_view kCopies =
    R"(template <int N> UG_INLINE void ug_copy(void* to, const void* from, bool reads) {
  const unsigned at = __cvta_generic_to_shared(to);
  if (N == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(at), "l"(from), "r"(reads ? 16 : 0) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"(at), "l"(from), "n"(N), "r"(reads ? N : 0) : "memory");
}
UG_INLINE void ug_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> UG_INLINE void ug_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); })";

class CudaDialect : public Dialect {
 public:
  explicit CudaDialect(bool rough_quotients = false) : rough_quotients_(rough_quotients) {}

  std::string TypeName(DType type, int lanes) override {
    if (lanes == 1) return type == DType::kBool ? "bool" : ScalarTypeName(type);
    Define(std::string(kPack));
    return fmt::format("ug_pack<{}, {}>", ScalarTypeName(type), lanes);
  }

  bool NarrowsIndices() const override { return true; }

  std::string NonFinite(double value, DType type) override {
    return fmt::format("{}__int_as_float({:#x}u)", type == DType::kF64 ? "(double)" : "",
                       std::bit_cast<uint32_t>(static_cast<float>(value)));
  }

  std::string Operation(Expr node, const std::vector<std::string>& args) override {
    const bool single = node->type == DType::kF32;
    const auto call = [&](std::string_view function) {
      return fmt::format("{}({})", function, fmt::join(args, ", "));
    };
    const auto library = [&](std::string_view name) {
      return call(fmt::format("{}{}", name, single ? "f" : ""));
    };
    const auto rounded = [&](std::string_view name) {
      return call(fmt::format("__{}{}_rn", single ? 'f' : 'd', name));
    };
    switch (node->op) {
      case Op::kSplat:
      case Op::kPack: {
        std::vector<std::string> lanes = args;
        lanes.resize(node->lanes, args[0]);
        for (std::string& lane : lanes)
          lane = fmt::format("({}){}", ScalarTypeName(node->type), lane);
        return fmt::format("{}{{{{{}}}}}", TypeName(node->type, node->lanes),
                           fmt::join(lanes, ", "));
      }
      case Op::kExtract: return fmt::format("{}.v[{}]", args[0], node->integer);
      case Op::kBitcast:
        if (SizeOf(node->type) * node->lanes == 2) return "";
        Define(std::string(kBits));
        return call(fmt::format("ug_bits<{}>", TypeName(node->type, node->lanes)));
      case Op::kMatrixProduct: return call(DefineProduct(Atoms()[node->atom()], Count(args)));
      case Op::kLaneXor:
        return fmt::format("__shfl_xor_sync(0xffffffffu, {}, {})", args[0], node->integer);
      case Op::kCast:
        for (const DType type : {DType::kF16, DType::kBF16}) {
          if (node->type != type && node->args[0]->type != type) continue;
          DefineConversions(type, node->lanes > 1);
          return call(fmt::format("ug_{}_{}", node->type == type ? "to" : "from", Name(type)));
        }
        return "";
      default: break;
    }
    if (!IsFloat(node->type)) return "";
    switch (node->op) {
      // The compiler never fuses these, whatever flags an exported file is built with.
      case Op::kAdd: return rounded("add");
      case Op::kSub: return rounded("sub");
      case Op::kMul: return rounded("mul");
      case Op::kDiv:
        if (!single || !rough_quotients_) return rounded("div");
        Define(std::string(kDivide));
        return call("ug_divide");
      case Op::kMod: return library("fmod");
      case Op::kMin:
      case Op::kMinOrSecond: return library("fmin");
      case Op::kMax:
      case Op::kMaxOrSecond: return library("fmax");
      case Op::kFma: return library("fma");
      case Op::kExp2:
        if (single) Define(std::string(kExp2));
        return single ? call("ug_exp2") : library("exp2");
      default:
        return TraitsOf(node->op).kind == OpKind::kLibrary ? library(LibraryNameOf(node->op)) : "";
    }
  }

  std::string LoadVector(Expr load, const std::string& address,
                         const std::string& /*mask*/) override {
    Define(std::string(kPack));
    if (load->op == Op::kLoadMatrix) return fmt::format("{}({})", DefineMatrixLoad(load), address);
    return fmt::format("ug_load<{}>({})", load->lanes, address);
  }

  std::string StoreVector(const Write& /*write*/, const std::string& address,
                          const std::string& value, const std::string& /*mask*/) override {
    return fmt::format("ug_store({}, {})", address, value);
  }

  void DefineIntrinsic(const Intrinsic& call) override {
    std::optional<DType> added;
    if (call.name.starts_with(kAtomicAdd)) added = DTypeNamed(call.name.substr(kAtomicAdd.size()));
    if (added && IsNarrowFloat(*added)) DefineConversions(*added, false);
    for (const std::string& text : added ? AtomicAddDefinitions(*added) : DefinitionsOf(call))
      Define(text);
  }

  std::string Function(const SpelledRoutine& spelled, bool exported) override {
    const Routine& routine = *spelled.routine;
    const std::vector<std::string> parameters = Map(spelled.arguments, Declaration);
    std::string head =
        fmt::format("  const int {} = threadIdx.x;\n", routine.var_names[routine.thread->var()]);
    if (routine.blocks > 1)
      head +=
          fmt::format("  const int {} = blockIdx.x;\n", routine.var_names[routine.block->var()]);
    if (routine.warp != nullptr)
      head +=
          fmt::format("  const int {} = __shfl_sync(0xffffffffu, (int)(threadIdx.x / 32), 0);\n",
                      routine.var_names[routine.warp->var()]);
    if (spelled.has_named_barriers) DefineIntrinsic({"named_barrier"});
    if (spelled.copies) Define(std::string(kCopies));
    for (const Declared& local : spelled.locals) {
      Define(std::string(kShared));
      head +=
          fmt::format("  {0}* const {1} = ug_shared<{0}>({2}, {3});\n",
                      ScalarTypeName(local.buffer->type), local.buffer->name, local.buffer->offset,
                      local.buffer->elements * SizeOf(local.buffer->type));
    }
    return fmt::format(
        "{} __global__ void __launch_bounds__({}{}) {}({}) {{\n{}{}}}\n",
        exported ? "static" : "extern \"C\"", routine.threads,
        routine.resident > 1 || routine.has_producer ? fmt::format(", {}", routine.resident) : "",
        spelled.entry, fmt::join(parameters, ", "), head, spelled.body);
  }

  std::string Prelude() override {
    return fmt::format(
        "#ifndef UG_EMULATED\n#define UG_INLINE static __device__ __forceinline__\n{}\n#endif\n",
        fmt::join(definitions(), "\n"));
  }

 private:
  virtual void DefineConversions(DType type, bool several) {
    Define(std::string(type == DType::kF16 ? kHalf : kBfloat));
    if (!several) return;
    Define(std::string(kPack));
    Define(fmt::format(kPairs, Name(type)));
  }

  std::string DefineMatrixLoad(Expr load) {
    const int count = load->lanes;
    const char* way = load->integer == 1 ? "trans" : "plain";
    std::string name = fmt::format("ug_ldmatrix_x{}_{}", count, way);
    Define(fmt::format(R"(UG_INLINE {0} {1}(const void* row) {{
  ug_pack<unsigned, {2}> r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x{2}{3}.shared.b16 {{{4}}}, [%{2}];" : {5} : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
  return r{6};
}})",
                       TypeName(DType::kU32, count), name, count,
                       load->integer == 1 ? ".trans" : "", Each("%{}", 0, count),
                       Each(R"("=r"(r.v[{}]))", 0, count), count == 1 ? ".v[0]" : ""));
    return name;
  }

  // It takes the registers of A and B, and then the sums.
  std::string DefineProduct(const Atom& atom, int arguments) {
    const int sums = atom.c.Slots();
    const int factors = arguments - sums;
    const int of_a = atom.a.Slots() * SizeOf(atom.type) / 4;
    const bool floats = IsFloat(atom.sums);
    std::string rounding;
    for (int i = 0; i < factors && atom.type == DType::kF32; ++i)
      rounding += fmt::format(
          "  asm(\"cvt.rna.tf32.f32 %0, %1;\" : \"=r\"(x{0}) : \"f\"(__int_as_float(x{0})));\n", i);
    std::string name = fmt::format("ug_mma_{}_{}", atom.shape, atom.format);
    Define(fmt::format(
        R"(UG_INLINE {0} {1}({2}, {3}) {{
{4}  asm volatile("mma.sync.aligned.{5}.row.col.{13}.{6}.{6}.{13} {{{7}}}, {{{8}}}, {{{9}}}, {{{7}}};" : {10} : {11});
  return {{{{{12}}}}};
}})",
        TypeName(atom.sums, sums), name, Each("unsigned x{}", 0, factors),
        Each(ScalarTypeName(atom.sums) + " c{}", 0, sums), rounding, atom.shape, atom.format,
        Each("%{}", 0, sums), Each("%{}", sums, sums + of_a), Each("%{}", sums + of_a, arguments),
        Each(floats ? R"("+f"(c{}))" : R"("+r"(c{}))", 0, sums), Each(R"("r"(x{}))", 0, factors),
        Each("c{}", 0, sums), floats ? "f32" : "s32"));
    return name;
  }

  bool rough_quotients_;
};

// Its targets have no atoms and no asynchronous copies, so no PTX is left to spell.
class HipDialect : public CudaDialect {
 public:
  std::string Operation(Expr node, const std::vector<std::string>& args) override {
    if (node->op == Op::kLaneXor) return fmt::format("__shfl_xor({}, {})", args[0], node->integer);
    if (node->op == Op::kExp2 && node->type == DType::kF32)
      return fmt::format("exp2f({})", args[0]);
    // Here a pragma forbids fusing, and it does not reach into the header's __fmul_rn.
    if (Contains(std::array{Op::kAdd, Op::kSub, Op::kMul, Op::kDiv}, node->op)) return "";
    return CudaDialect::Operation(node, args);
  }

  std::string Prelude() override {
    return "#ifndef UG_EMULATED\n#include <hip/hip_runtime.h>\n#pragma clang fp "
           "contract(off)\n#endif\n" +
           CudaDialect::Prelude();
  }

 private:
  void DefineConversions(DType type, bool several) override {
    Define(std::string(type == DType::kF16 ? kHipHalf : kHipBfloat));
    if (!several) return;
    Define(std::string(kPack));
    Define(fmt::format(kHipPairs, Name(type)));
  }
};

}  // namespace

std::unique_ptr<Dialect> MakeCudaDialect(bool hip, bool rough_quotients) {
  return hip ? std::make_unique<HipDialect>() : std::make_unique<CudaDialect>(rough_quotients);
}

}  // namespace ugtune
