#include "codegen/print/c_entries.h"

#include <fmt/format.h>

namespace ugtune {
namespace {

// What `ENTRY_blocks` takes after its range.
std::string UnpackedArguments(const SpelledRoutine& spelled) {
  std::string values;
  for (int i = 0; i < Count(spelled.arguments); ++i) {
    const Buffer& buffer = *spelled.arguments[i].buffer;
    const bool by_value = buffer.space == Space::kScalar || buffer.space == Space::kSize;
    values +=
        fmt::format(", {}({}*)arguments[{}]", by_value ? "*" : "", ScalarTypeName(buffer.type), i);
  }
  for (const Declared& local : spelled.locals) {
    values += fmt::format(", ({}*)((char*)arguments[{}] + thread * {}LL + {})",
                          ScalarTypeName(local.buffer->type), spelled.arguments.size(),
                          spelled.routine->local_bytes, local.buffer->offset);
  }
  return values;
}

// Defines `blocks`.
std::string CountOfBlocks(const SpelledRoutine& spelled) {
  std::string text;
  for (int i = 0; spelled.routine->live_blocks != nullptr && i < Count(spelled.arguments); ++i) {
    if (const Buffer& buffer = *spelled.arguments[i].buffer; buffer.space == Space::kSize) {
      text += fmt::format(
          "  __attribute__((unused)) const long long {} = *(long long*)arguments[{}];\n",
          buffer.name, i);
    }
  }
  return text + fmt::format("  const long long blocks = {};\n", spelled.blocks);
}

// The loop in which each of OpenMP's threads runs its blocks.
std::string SharedOut(const SpelledRoutine& spelled) {
  // Few enough that taking one costs nothing, and enough to even out rows of unequal lengths.
  constexpr int kTurnsEach = 16;
  const int threads = spelled.routine->threads;
  if (threads == 1) return fmt::format("  {}_part(arguments, 0, blocks, 0);\n", spelled.entry);
  std::string text;
  std::string call = fmt::format(
      "{}_part(arguments, blocks * thread / threads, blocks * (thread + 1) / threads, thread);",
      spelled.entry);
  if (spelled.routine->balanced) {
    // Each share's count has cache lines to itself.
    text = fmt::format(
        "  const long long turn = blocks / {} + 1;\n  long long taken[{}][16] = {{{{0}}}};\n",
        kTurnsEach * threads, threads);
    call = fmt::format(
        "for (int other = thread; other < thread + threads; ++other) {{\n"
        "      const long long share = other % threads, end = blocks * (share + 1) / threads;\n"
        "      for (long long first; (first = blocks * share / threads + "
        "__atomic_fetch_add(taken[share], turn, __ATOMIC_RELAXED)) < end;)\n"
        "        {}_part(arguments, first, first + turn < end ? first + turn : end, thread);\n"
        "    }}",
        spelled.entry);
  }
  return text + fmt::format(R"(  int threads = 1;
#if defined(_OPENMP)
  extern int omp_get_max_threads(void);
  if (blocks > 1) threads = omp_get_max_threads() < {0} ? omp_get_max_threads() : {0};
#pragma omp parallel for num_threads(threads) schedule(static)
#endif
  for (int thread = 0; thread < threads; ++thread) {{
    {1}
  }}
)",
                            threads, call);
}

}  // namespace

std::string CEntries(const SpelledRoutine& spelled, bool exported) {
  const std::string blocks = CountOfBlocks(spelled);
  std::string text = fmt::format(
      "static void {0}_part(void* const* arguments, long long first, long long last, int thread) "
      "{{\n  (void)arguments, (void)thread;\n  {0}_blocks(first, last{1});\n}}\n\n"
      "{2}void {0}(void* const* arguments) {{\n{3}{4}}}\n",
      spelled.entry, UnpackedArguments(spelled), exported ? "static " : "", blocks,
      SharedOut(spelled));
  if (exported) return text;
  return text + fmt::format(
                    "\nvoid {0}_work(void* const* arguments, ug_launch_work* work) {{\n{1}"
                    "  *work = (ug_launch_work){{{0}_part, blocks, {2}, {3:d}}};\n}}\n",
                    spelled.entry, blocks, spelled.routine->threads, spelled.routine->balanced);
}

}  // namespace ugtune
