#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace ugtune {

// A script for "bash" or "zsh" that completes these commands and their flags.
std::string CompletionScript(const CLI::App& app, const std::string& shell);

}  // namespace ugtune
