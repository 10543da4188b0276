// Hopper's instructions. Each has a twin in device/emulator/emulator_shim.inc.
#include "codegen/print/ptx.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ugtune {
namespace {

constexpr std::string_view kSharedAddress =
    R"(UG_INLINE unsigned ug_shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p) & 0x3ffff; })";

constexpr std::string_view kTensorMap =
    "struct alignas(128) ug_tensor_map { unsigned long long opaque[16]; };";

constexpr std::string_view kHold =
    R"(UG_INLINE void ug_hold_one(float& x) { asm volatile("" : "+f"(x) :: "memory"); }
template <class T> UG_INLINE void ug_hold_one(T& x) { asm volatile("" : "+r"(x) :: "memory"); }
template <class... T> UG_INLINE void ug_hold(T&... x) { (ug_hold_one(x), ...); })";

// A wait may give up after a while.
constexpr std::string_view kBarrierWait =
    R"(UG_INLINE void ug_mbarrier_wait(long long* barrier, int parity) {
  asm volatile("{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra again;\n}" :: "r"((unsigned)__cvta_generic_to_shared(barrier)), "r"(parity) : "memory");
})";

// One that has no result. N is the call's constant.
struct Instruction {
  std::string_view name;
  std::string_view text;
  std::string_view parameters;
  std::string_view operands;
};

constexpr std::string_view kBarrierAndCount =
    R"("r"((unsigned)__cvta_generic_to_shared(barrier)), "r"(count))";

constexpr auto kInstructions = std::to_array<Instruction>({
    {"wgmma_fence", "wgmma.fence.sync.aligned"},
    {"wgmma_commit", "wgmma.commit_group.sync.aligned"},
    {"wgmma_wait", "wgmma.wait_group.sync.aligned %0", "", R"("n"(N))"},
    {"proxy_fence", "fence.proxy.async.shared::cta"},
    {"mbarrier_init", "mbarrier.init.shared::cta.b64 [%0], %1", "long long* barrier, int count",
     kBarrierAndCount},
    {"mbarrier_init_fence", "fence.mbarrier_init.release.cluster"},
    {"mbarrier_expect", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1",
     "long long* barrier, int count", kBarrierAndCount},
    {"mbarrier_arrive", "mbarrier.arrive.shared::cta.b64 _, [%0]", "long long* barrier",
     R"("r"((unsigned)__cvta_generic_to_shared(barrier)))"},
    {"sync_warp", "bar.warp.sync 0xffffffff"},
    {"named_barrier", "bar.sync %0, %1", "int id, int threads", R"("r"(id), "r"(threads))"},
    {"shrink_registers", "setmaxnreg.dec.sync.aligned.u32 %0", "", R"("n"(N))"},
    {"grow_registers", "setmaxnreg.inc.sync.aligned.u32 %0", "", R"("n"(N))"},
});

std::string TensorCopy(int rank) {
  return fmt::format(
      R"(UG_INLINE void ug_tensor_copy(void* to, const ug_tensor_map& map, long long* barrier, {0}) {{
  asm volatile("cp.async.bulk.tensor.{1}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {{{2}}}], [%2];"
      :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(&map), "r"((unsigned)__cvta_generic_to_shared(barrier)), {3} : "memory");
}})",
      Each("int x{}", 0, rank), rank, Each("%{}", 3, 3 + rank), Each(R"("r"(x{}))", 0, rank));
}

// It takes A as a descriptor or as four registers, B as a descriptor, and then the sums. If its
// name ends in "_anew", it sets them.
std::string WarpgroupProduct(const Intrinsic& call) {
  const Atom& atom = *std::ranges::find_if(Atoms(), [&](const Atom& row) {
    return row.IsWarpgroups() &&
           call.name.find(fmt::format("_{}", row.format)) != std::string::npos;
  });
  const bool in_registers = call.constants.size() == 1;
  const bool adds = !call.name.ends_with("_anew");
  const int of_a = in_registers ? 4 : 1;
  const int sums = Count(call.operands) - of_a - 1;
  const int b = sums + of_a;
  const bool floats = IsFloat(atom.sums);
  std::string options = floats ? ", 1, 1" : "";  // The signs of A and B.
  if (SizeOf(atom.type) == 2) options += ", " + Each("%{}", b + 1, b + 1 + Count(call.constants));
  return fmt::format(
      R"(template <{0}int TB> UG_INLINE void ug_{1}({2}, unsigned long long b, {3}) {{
  asm volatile("{{\n.reg .pred adds;\nsetp.ne.b32 adds, {16:d}, 0;\nwgmma.mma_async.sync.aligned.m{4}n{5}k{6}.{7}.{8}.{8} {{{9}}}, {10}, %{11}, adds{12};\n}}"
      : {13} : {14}, "l"(b), {15}"n"(TB));
}})",
      in_registers ? "" : "int TA, ", call.name,
      in_registers ? Each("unsigned& a{}", 0, of_a) : "unsigned long long a",
      Each(floats ? "float& d{}" : "int& d{}", 0, sums), atom.rows(),
      sums * atom.threads / atom.rows(), atom.depth(), floats ? "f32" : "s32", atom.format,
      Each("%{}", 0, sums), in_registers ? "{" + Each("%{}", sums, b) + "}" : Each("%{}", sums, b),
      b, options,
      Each(fmt::format(R"("{}{}"(d{{}}))", adds ? '+' : '=', floats ? 'f' : 'r'), 0, sums),
      in_registers ? Each(R"("r"(a{}))", 0, of_a) : R"("l"(a))", in_registers ? "" : R"("n"(TA), )",
      adds);
}

}  // namespace

std::string Each(std::string_view form, int first, int last) {
  std::vector<std::string> items;
  for (int i = first; i < last; ++i) items.push_back(fmt::format(fmt::runtime(form), i));
  return fmt::format("{}", fmt::join(items, ", "));
}

std::vector<std::string> DefinitionsOf(const Intrinsic& call) {
  const auto* row = std::ranges::find(kInstructions, call.name, &Instruction::name);
  if (row != kInstructions.end()) {
    return {fmt::format(R"({}UG_INLINE void ug_{}({}) {{ asm volatile("{};" :: {} : "memory"); }})",
                        call.constants.empty() ? "" : "template <int N> ", row->name,
                        row->parameters, row->text, row->operands)};
  }
  if (call.name == "hold") return {std::string(kHold)};
  if (call.name == "mbarrier_wait") return {std::string(kBarrierWait)};
  if (call.name == "tensor_copy")
    return {std::string(kTensorMap), TensorCopy(Count(call.operands) - 3)};
  if (!call.name.starts_with("wgmma_")) Broken("CUDA has no `{}`", call.name);
  return {std::string(kSharedAddress), WarpgroupProduct(call)};
}

}  // namespace ugtune
