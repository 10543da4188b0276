#include "client/cli/completion.h"

#include <fmt/format.h>

#include "base/cpu_targets.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr std::string_view kCompletion = R"(_ug_tune() {{
  local -A commands flags
{}  local chosen=ug-tune word current=${{COMP_WORDS[COMP_CWORD]}} words
  for word in "${{COMP_WORDS[@]:1:$((COMP_CWORD - 1))}}"; do
    [[ " ${{commands[$chosen]}} " == *" $word "* ]] && chosen=$chosen.$word
  done
  case ${{COMP_WORDS[COMP_CWORD - 1]}} in
    --as) words="kernel graph ssa estimate schedule loops c cuda hip ptx" ;;
    --device) words="auto cpu cuda emu" ;;
    --target) words="sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_120 {}" ;;
    --state) words="complete partial stale" ;;
    *) [[ $current == -* ]] && words=${{flags[$chosen]}} || words=${{commands[$chosen]}} ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _ug_tune ug-tune
)";

std::string CompletionTables(const CLI::App& app, const std::string& path) {
  std::string tables;
  std::vector<std::string> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back(command->get_name());
    tables += CompletionTables(*command, path + "." + command->get_name());
  }
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return tables + fmt::format("  commands[{0}]='{1}' flags[{0}]='{2}'\n", path,
                              fmt::join(commands, " "), fmt::join(flags, " "));
}

}  // namespace

std::string CompletionScript(const CLI::App& app, const std::string& shell) {
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") +
         fmt::format(kCompletion, CompletionTables(app, "ug-tune"),
                     fmt::join(Map(kCpuTargets, &CpuTarget::name), " "));
}

}  // namespace ugtune
