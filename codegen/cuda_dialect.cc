// CUDA with no headers. All that the host compiler cannot build (dynamic shared memory, wide
// accesses, inline PTX) is in the prelude, and has a twin in device/emulator_shim.h.
#include <fmt/format.h>

#include <bit>

#include "codegen/dialect.h"

namespace ugtune {
namespace {

constexpr std::string_view kShared =
    R"(extern __shared__ __align__(16) unsigned char ug_shared_memory[];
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

class CudaDialect : public Dialect {
 public:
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
      case Op::kLaneXor:
        return fmt::format("__shfl_xor_sync(0xffffffffu, {}, {})", args[0], node->integer);
      case Op::kCast:
        for (const DType type : {DType::kF16, DType::kBF16}) {
          if (node->type != type && node->args[0]->type != type) continue;
          Define(std::string(type == DType::kF16 ? kHalf : kBfloat));
          return call(fmt::format("ug_{}_{}", node->type == type ? "to" : "from", Name(type)));
        }
        return "";
      default: break;
    }
    if (!IsFloat(node->type)) return "";
    switch (node->op) {
      // The compiler never fuses these, whatever flags an exported file is built with.
      case Op::kMul: return call(single ? "__fmul_rn" : "__dmul_rn");
      case Op::kMod: return library("fmod");
      case Op::kAbs: return library("fabs");
      case Op::kMin:
      case Op::kMinOrSecond: return library("fmin");
      case Op::kMax:
      case Op::kMaxOrSecond: return library("fmax");
      case Op::kFma: return library("fma");
      default:
        return node->op >= Op::kExp && node->op <= Op::kPow ? library(TraitsOf(node->op).name) : "";
    }
  }

  std::string LoadVector(Expr load, const std::string& address,
                         const std::string& /*mask*/) override {
    Define(std::string(kPack));
    return fmt::format("ug_load<{}>({})", load->lanes, address);
  }

  std::string StoreVector(const Write& /*write*/, const std::string& address,
                          const std::string& value, const std::string& /*mask*/) override {
    return fmt::format("ug_store({}, {})", address, value);
  }

  std::string Function(const SpelledRoutine& spelled, bool exported) override {
    const Routine& routine = *spelled.routine;
    std::vector<std::string> parameters;
    parameters.reserve(spelled.arguments.size());
    for (const Declared& argument : spelled.arguments) parameters.push_back(Declaration(argument));
    std::string head =
        fmt::format("  const int {} = threadIdx.x;\n", routine.var_names[routine.thread->id]);
    if (routine.blocks > 1)
      head += fmt::format("  const int {} = blockIdx.x;\n", routine.var_names[routine.block->id]);
    for (const Declared& local : spelled.locals) {
      Define(std::string(kShared));
      head +=
          fmt::format("  {0}* const {1} = ug_shared<{0}>({2}, {3});\n",
                      ScalarTypeName(local.buffer->type), local.buffer->name, local.buffer->offset,
                      local.buffer->elements * SizeOf(local.buffer->type));
    }
    return fmt::format("{} __global__ void __launch_bounds__({}) {}({}) {{\n{}{}}}\n",
                       exported ? "static" : "extern \"C\"", routine.threads, spelled.entry,
                       fmt::join(parameters, ", "), head, spelled.body);
  }

  std::string Prelude() override {
    return fmt::format(
        "#ifndef UG_EMULATED\n#define UG_INLINE static __device__ __forceinline__\n{}\n#endif\n",
        fmt::join(definitions(), "\n"));
  }
};

}  // namespace

std::unique_ptr<Dialect> MakeCudaDialect() { return std::make_unique<CudaDialect>(); }

}  // namespace ugtune
