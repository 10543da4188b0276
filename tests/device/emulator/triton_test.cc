// The emulator's rules for barriers, copies and wgmma could share a mistake with the generator.
// So it also runs what another compiler made: PTX by Triton, turned line by line into calls of the
// twins. That must give the right product with no fault, and a fault when a wait is taken out.
#include <fmt/format.h>

#include <regex>
#include <sstream>
#include <stdexcept>

#include "base/files.h"
#include "tests/device/emulator/emulated_kernel.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::HasSubstr;
using Rewrites = std::vector<std::pair<std::regex, std::string>>;

Rewrites RewritesOf(const std::vector<std::pair<std::string, std::string>>& rows) {
  return {rows.begin(), rows.end()};
}

// Leaves a list of plain operands.
Rewrites OperandSpellings() {
  return RewritesOf({{R"([\[\]{};$])", ""},
                     {R"(%(r|rd|rs|p)(\d+))", "$1[$2]"},
                     {R"(%tid\.x)", "threadIdx.x"},
                     {R"(%ctaid\.x)", "blockIdx.x"},
                     {R"(\w+_param_)", "param_"},
                     {"0f0{8}", "0"}});
}

// Where a row is not literal, it says why.
Rewrites InstructionSpellings() {
  const std::string two = " (.+), (.+)";
  const std::string three = two + ", (.+)";
  return RewritesOf({
      {R"(L__\w+:)", "$&"},
      {R"(bra\S* (L__\w+))", "goto $1"},
      {"ret", "return"},
      {R"((?:mov|cvt|cvta|ld\.param)\S+)" + two, "$1 = $2"},
      {R"(add\S+)" + three, "$1 = $2 + $3"},
      {R"(and\S+)" + three, "$1 = $2 & $3"},
      {R"(or\S+)" + three, "$1 = $2 | $3"},
      {R"(xor\S+)" + three, "$1 = $2 ^ $3"},
      {R"(shl\S+)" + three, "$1 = $2 << $3"},
      {R"(shr\.(\w+))" + three, "$2 = ($1)$3 >> $4"},
      {R"(bfe\.u32)" + two + "," + two, "$1 = $2 >> $3 & (1 << $4) - 1"},
      {R"(mul\.wide\.(\w+))" + three, "$2 = (s64)($1)$3 * $4"},
      {R"(mad\.wide\.(\w+))" + two + "," + two, "$2 = (s64)($1)$3 * $4 + $5"},
      {R"(setp\.eq\S+)" + three, "$1 = $2 == $3"},
      {R"(setp\.lt\.(\w+))" + three, "$2 = ($1)$3 < ($1)$4"},
      {R"(setp\.gt\.(\w+))" + three, "$2 = ($1)$3 > ($1)$4"},
      {R"(selp\S+)" + two + "," + two, "$1 = $4 ? $2 : $3"},
      {R"(elect\.sync .+\|(.+), -1)", "$1 = threadIdx.x % 32 == 0"},
      {R"(shfl\.sync\.idx\.b32)" + three + ", 31, -1", "$1 = __shfl_sync(~0u, $2, $3)"},
      {R"(ld\.shared\.b8)" + two, "$1 = *at($2)"},
      {R"(ld\.shared\.v2\.b32)" + three, "$1 = words($3)[0], $2 = words($3)[1]"},
      // A whole warpgroup stores these same constants, which the emulator counts as a race.
      {R"(st\.shared\.v2\.b32 (.+), (\d+), (\d+))",
       "if (threadIdx.x == 0) words($1)[0] = $2, words($1)[1] = $3"},
      {R"(st\.shared\.v2\.b32)" + three, "words($1)[0] = $2, words($1)[1] = $3"},
      {R"(st\.global\.b32)" + two, "*(u32*)($1) = $2"},
      {R"(bar(?:rier)?\.sync (\d+))", "ug_named_barrier($1, blockDim.x)"},
      {R"(bar\.sync)" + two, "ug_named_barrier($1, $2)"},
      // Triton leaves out this fence. CUTLASS has it, and the emulator asks for it.
      {R"(mbarrier\.init\S+)" + two, "ug_mbarrier_init(bar($1), $2), ug_mbarrier_init_fence()"},
      {R"(mbarrier\.arrive\.expect_tx\S+ _,)" + two, "ug_mbarrier_expect(bar($1), $2)"},
      {R"(mbarrier\.arrive\S+ _,)" + two,
       "for (int i = 0; i < $2; ++i) ug_mbarrier_arrive(bar($1))"},
      {R"(mbarrier\.try_wait\.parity\S+ complete,)" + two, "ug_mbarrier_wait(bar($1), $2 & 1)"},
      // The twin's wait needs no loop, and no kernel here reuses a barrier's memory.
      {R"(waitLoop:|bra\.uni waitLoop|mbarrier\.inval.+)", ""},
      {R"(cp\.async\.bulk\.tensor\.2d\S+)" + two + "," + three,
       "ug_tensor_copy(at($1), $2 == param_0 ? a : b, bar($5), $3, $4)"},
      {R"(wgmma\.fence\S+)", "ug_wgmma_fence()"},
      {R"(wgmma\.mma_async\S+\.bf16)" + three + R"(, (p\[\d+\]), 1, 1,)" + two,
       "if (!$4) __builtin_trap(); multiply<$5, $6>($2, $3, $1)"},
      {R"(wgmma\.commit_group\S+)", "ug_wgmma_commit()"},
      {R"(wgmma\.wait_group\S+ (\d+))", "ug_wgmma_wait<$1>()"},
      {R"(setmaxnreg\.dec\S+ (\d+))", "ug_shrink_registers<$1>()"},
      {R"(setmaxnreg\.inc\S+ (\d+))", "ug_grow_registers<$1>()"},
  });
}

std::string StatementOf(std::string line) {
  static const Rewrites kOperands = OperandSpellings();
  static const Rewrites kInstructions = InstructionSpellings();
  for (const auto& [pattern, spelling] : kOperands)
    line = std::regex_replace(line, pattern, spelling);
  std::string condition;
  if (line.starts_with('@')) {
    condition = line.substr(1, line.find(' ') - 1);
    line.erase(0, condition.size() + 2);
  }
  for (const auto& [pattern, spelling] : kInstructions) {
    std::smatch match;
    if (!std::regex_match(line, match, pattern)) continue;
    const std::string statement = match.format(spelling) + ";\n";
    return condition.empty() || spelling.empty() ? statement
                                                 : "if (" + condition + ") " + statement;
  }
  throw std::runtime_error("no spelling for " + line);
}

constexpr const char* kPtxFrame = R"(
using s32 = int; using u32 = unsigned; using s64 = long long; using u64 = unsigned long long;
template <int TA, int TB, class... R> void multiply(u64 a, u64 b, R&... r) {{ ug_wgmma_bf16<TA, TB>(a, b, (float&)r...); }}
extern "C" __global__ void k(const __grid_constant__ ug_tensor_map a, const __grid_constant__ ug_tensor_map b, u64 param_10, u32 param_11) {{
  u32 r[300], rs[2]; u64 rd[100]; bool p[100];
  char* const memory = ug_shared<char>(0, {});
  const u32 global_smem = ug_shared_address(memory), param_0 = 0, param_5 = 1;
#define at(address) (memory + ((address) - global_smem))
#define words(address) ((u32*)at(address))
#define bar(address) ((long long*)at(address))
{}}})";

struct TritonProduct {
  std::string name;
  int threads = 0;
  int shared_bytes = 0;
  int rows = 0;  // Of a block.
  int step = 0;
  bool b_is_transposed = false;

  // The depth wraps around the stages twice, and ends in a partial step.
  IntegerMatrix Left() const { return {2 * rows, 6 * step + 8}; }
  IntegerMatrix Right() const { return {6 * step + 8, 32}; }

  // Without the lines that have `dropped` in them.
  EmulatedKernel Translated(const std::string& dropped = "none") const {
    std::istringstream ptx(ReadFile(SourcePath("tests/data/triton/" + name + ".ptx")));
    std::string body;
    for (std::string line; std::getline(ptx, line);) {
      if (line.find_first_of("/.){}") != 0 && line.find(dropped) == std::string::npos)
        body += StatementOf(line);
    }
    const auto map = [](int buffer, const IntegerMatrix& matrix, int columns, int box_rows) {
      return ArgumentOf(fmt::format(
          "tensor_map {{ base {{ buffer: {} }} element_bytes: 2 extents: [{}, {}] strides: {} "
          "box: [{}, {}] swizzle_bytes: {} }}",
          buffer, matrix.columns, matrix.rows, 2 * matrix.columns, columns, box_rows, 2 * columns));
    };
    const IntegerMatrix a = Left();
    const IntegerMatrix b = b_is_transposed ? Right().Transposed() : Right();
    return {
        .source = fmt::format(kPtxFrame, shared_bytes, body),
        .blocks = 2,
        .threads = threads,
        .shared_bytes = shared_bytes,
        .arguments = {map(0, a, step, rows), map(1, b, step, 32), ArgumentOf("buffer: 2"),
                      ArgumentOf("scalar: 3")},
        .buffers = {a.As(DType::kBF16), b.As(DType::kBF16),
                    std::string(a.rows * 32 * sizeof(float), 0), Bytes(std::vector{a.columns})}};
  }
};

TritonProduct PipelinedByTriton() { return {"pipelined", 256, 30744, 128, 32, false}; }
TritonProduct SpecialisedByTriton() { return {"specialised", 384, 41048, 64, 64, true}; }

TEST(TritonTest, ItsProductsAreRightAndBreakNoRule) {
  for (const TritonProduct& product : {PipelinedByTriton(), SpecialisedByTriton()}) {
    EmulatedKernel kernel = product.Translated();
    ASSERT_EQ(kernel.Run(), "") << product.name;
    EXPECT_TRUE(kernel.buffers[2] == product.Left().Times(product.Right()).As(DType::kF32))
        << product.name;
  }
}

TEST(TritonTest, ItsPipelineNeedsItsWaitsAndFences) {
  for (const auto& [dropped, fault] : {std::pair{"try_wait", "before the wait for its tensor copy"},
                                       {"wait_group.sync.aligned 1", "wgmma may read it"},
                                       {"wait_group.sync.aligned 0", "a sum of wgmma is read"},
                                       {"wgmma.fence", "no wgmma fence"}}) {
    EXPECT_THAT(PipelinedByTriton().Translated(dropped).Run(), HasSubstr(fault)) << dropped;
  }
}

TEST(TritonTest, ItsRolesNeedTheirBarriers) {
  for (const auto& [dropped, fault] : {std::pair{"bar.sync 3, 128", "wgmma may read it"},
                                       {"mbarrier.arrive.shared", "deadlock"},
                                       {"setmaxnreg.dec.sync.aligned.u32 40", "overdrawn"}}) {
    EXPECT_THAT(SpecialisedByTriton().Translated(dropped).Run(), HasSubstr(fault)) << dropped;
  }
}

}  // namespace
}  // namespace ugtune::test
