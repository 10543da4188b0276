#include "codegen/export_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr std::string_view kCKeywords =
    " alignas alignof and asm auto bool break case catch char class const constexpr continue "
    "default delete do double else enum explicit export extern false float for friend goto if "
    "inline int long mutable namespace new noexcept not nullptr operator or private protected "
    "public register restrict return short signed sizeof static struct switch template this throw "
    "true try typedef typename typeof union unsigned using virtual void volatile while xor ";
// A C program can call a function of such a name, so only arguments avoid them.
constexpr std::string_view kRareKeywords =
    " and_eq bitand bitor co_await co_return co_yield compl concept const_cast consteval constinit "
    "decltype defined dynamic_cast not_eq or_eq reinterpret_cast requires static_assert "
    "static_cast thread_local typeid typeof_unqual xor_eq ";
constexpr std::string_view kLibraryNames =
    " main abort aligned_alloc free memcpy memset exp exp2 log log2 sqrt sin cos tanh erf floor "
    "pow fma fmod fabs int64_t ";
// gcc and clang define these unless -std= forbids it. nvcc preprocesses its own output again, so
// there no #undef lasts.
constexpr std::string_view kPredefinedMacros = " linux unix i386 ";

bool IsListed(std::string_view list, const std::string& word) {
  return list.find(" " + word + " ") != std::string_view::npos;
}

bool IsWordCharacter(unsigned char character) {
  return character == '_' || (character < 128 && std::isalnum(character) != 0);
}

// A compiler's own keywords and macros start so.
bool IsCompilersOwn(const std::string& name) {
  return name.size() > 1 && name[0] == '_' && (name[1] == '_' || std::isupper(name[1]) != 0);
}

bool CallsFunction(const std::string& source, const std::string& name) {
  for (size_t at = 0; (at = source.find(name + "(", at)) != std::string::npos; ++at) {
    if (at == 0 || !IsWordCharacter(source[at - 1])) return true;
  }
  return false;
}

}  // namespace

void RequireFunctionName(const std::string& name, const std::string& source) {
  // A call of expf, say, would reach the exported function. Builtins become such calls.
  const bool called = CallsFunction(source, name) || CallsFunction(source, "__builtin_" + name);
  if (name.empty() || !std::ranges::all_of(name, IsWordCharacter) || std::isdigit(name[0]) != 0 ||
      IsListed(kCKeywords, name) || IsListed(kLibraryNames, name) ||
      name.starts_with("ug_launch") || called)
    Refuse("`{}` cannot name a C function; give the export another with --name", name);
}

ArgumentNames NumberedNames(const Kernel& kernel) {
  ArgumentNames names;
  for (int i = 0; i < Count(kernel.params); ++i) names.params.push_back(fmt::format("arg{}", i));
  for (int i = 0; i < Count(kernel.sizes); ++i) names.sizes.push_back(fmt::format("size{}", i));
  return names;
}

ArgumentNames HeaderNames(const Kernel& kernel) {
  std::set<std::string> own;
  for (const Param& param : kernel.params) own.insert(param.name);
  for (const Size& size : kernel.sizes) own.insert(size.name);
  std::set<std::string> given = {"stream", "ug_packed"};
  const auto safe = [&](const auto& named) {
    std::string name = (IsCompilersOwn(named.name) ? "arg" : "") + named.name;
    std::ranges::replace_if(name, std::not_fn(IsWordCharacter), '_');
    if (IsListed(kCKeywords, name) || IsListed(kRareKeywords, name) ||
        IsListed(kPredefinedMacros, name) || name.ends_with("_t"))
      name += '_';
    while (given.contains(name) || (name != named.name && own.contains(name))) name += '_';
    given.insert(name);
    return name;
  };
  return {Map(kernel.params, safe), Map(kernel.sizes, safe)};
}

std::string ShieldedFromMacros(const Kernel& kernel, const std::string& declarations) {
  std::string before;
  // Callers must be able to spell the function's name. __linux__ and its like stay defined.
  if (IsListed(kPredefinedMacros, kernel.name)) {
    before = fmt::format("#undef {}\n", kernel.name);
    if (declarations.find("cudaStream_t stream") != std::string::npos)
      before += fmt::format("#define {0} {0}_function\n", kernel.name);
  }
  before += "\n/* An argument may have the name of one of your macros. */\n";
  std::string after = "\n";
  auto [names, sizes] = HeaderNames(kernel);
  Append(names, std::move(sizes));
  for (const std::string& name : names) {
    before += fmt::format("#pragma push_macro(\"{0}\")\n#undef {0}\n", name);
    after += fmt::format("#pragma pop_macro(\"{}\")\n", name);
  }
  return before + declarations + after;
}

}  // namespace ugtune
