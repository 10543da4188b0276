#include "client/cli/requests.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <set>

#include "base/enum_names.h"
#include "base/error.h"
#include "base/launchable_targets.h"
#include "base/utf8.h"
#include "base/util.h"
#include "client/cli/npy.h"
#include "client/rpc/excerpts.h"
#include "client/rpc/saved_kernel.h"
#include "ir/message/samples.h"

namespace ugtune {
namespace {

template <typename Integer>
std::optional<Integer> ParseInteger(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

// Each flag's text after NAME=, by name. Of several, the last holds.
std::map<std::string, std::string> ByName(const std::vector<std::string>& definitions,
                                          std::string_view flag, std::string_view example) {
  std::map<std::string, std::string> values;
  for (const std::string& text : definitions) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      Refuse("{0} {1}: expected a name and a value, as in {0} {2}", flag, text, example);
    values[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return values;
}

void SetSize(const std::string& name, const std::string& text, v1::Notation& notation) {
  const size_t dots = text.find("..");
  const auto first = ParseInteger<int64_t>(text.substr(0, dots));
  const auto end = dots == std::string::npos ? first : ParseInteger<int64_t>(text.substr(dots + 2));
  if (!first || !end) {
    Refuse(
        "-D {}={}: expected a size's name and an integer or a range, as in -D N=1024 or -D "
        "T=1..2049",
        name, text);
  }
  if (dots != std::string::npos) return SetSizeRange(name, *first, *end, notation);
  notation.mutable_size_ranges()->erase(name);
  (*notation.mutable_sizes())[name] = *first;
}

v1::ParseResponse ParseFile(Connection& daemon, const std::string& path, const v1::Kernel& kernel,
                            bool outline) {
  v1::ParseRequest request;
  *request.mutable_kernel() = kernel;
  request.set_outline(outline);
  try {
    return daemon.Parse(request);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput ||
        std::string_view(error.what()).starts_with(AsUtf8(path)))
      throw;
    Refuse("{}: {}", path, error.what());
  }
}

// Each kernel takes those for its own buffers.
void ApplyStrides(Connection& daemon, const Flags& flags, const std::vector<std::string>& paths,
                  std::vector<ChosenKernel>& chosen) {
  const auto strides = ByName(flags.strides, "--strides", "x=1,T");
  auto unused = strides;
  for (int i = 0; i < Count(chosen) && !strides.empty(); ++i) {
    v1::Kernel& kernel = chosen[i].kernel;
    if (!kernel.has_notation()) continue;
    for (const v1::Parameter& parameter : chosen[i].signature.parameters()) {
      if (!strides.contains(parameter.name())) continue;
      (*kernel.mutable_notation()->mutable_strides())[parameter.name()] =
          strides.at(parameter.name());
      unused.erase(parameter.name());
    }
    chosen[i].signature = ParseFile(daemon, paths[i], kernel, false).kernels(0);
  }
  if (!unused.empty())
    Refuse("--strides {}: no kernel in the notation has such a buffer", unused.begin()->first);
}

void ReadSamples(const std::string& folder, std::vector<ChosenKernel>& chosen) {
  if (!std::filesystem::is_directory(folder)) Refuse("--samples {}: no such folder", folder);
  for (auto& [kernel, signature, samples] : chosen) {
    for (const v1::Parameter& parameter : signature.parameters()) {
      std::optional<NpyArray> array =
          parameter.input() ? ReadNpyFor(folder, parameter) : std::nullopt;
      if (!array) continue;
      v1::Sample& sample = *samples.Add();
      sample.set_name(parameter.name());
      sample.set_dtype(parameter.dtype());
      sample.mutable_shape()->Add(array->shape.begin(), array->shape.end());
      sample.set_data(std::move(array->data));
    }
    SizesOfSamples(signature, samples);
  }
  if (std::ranges::all_of(chosen, [](const ChosenKernel& one) { return one.samples.empty(); }))
    Refuse("--samples {}: it has NAME.npy for none of the inputs", folder);
}

}  // namespace

std::vector<ChosenKernel> ChooseKernels(Connection& daemon, const Flags& flags) {
  const auto sizes = ByName(flags.sizes, "-D", "N=1024");
  std::set<std::string> settable;
  std::vector<std::string> kernel_names;
  std::vector<std::pair<std::string, v1::Kernel>> wanted;
  bool has_launch = false;
  for (const std::string& path : flags.files) {
    if (IsSavedKernel(path)) Refuse("{}: is a saved kernel, which only `run` takes", path);
    v1::Kernel kernel = ReadKernelFile(path);
    if (flags.deterministic) kernel.set_deterministic(true);
    has_launch |= SetLaunch(flags.grid, flags.block, path, kernel);
    const v1::ParseResponse outline = ParseFile(daemon, path, kernel, true);
    for (const std::string& name : outline.sizes()) {
      settable.insert(name);
      if (sizes.contains(name)) SetSize(name, sizes.at(name), *kernel.mutable_notation());
    }
    for (const std::string& name : outline.definitions()) {
      settable.insert(name);
      if (sizes.contains(name))
        (*kernel.mutable_notation()->mutable_definitions())[name] = sizes.at(name);
    }
    const std::string preset = kernel.notation().kernel_name();
    const Excerpts excerpts(kernel.notation().text(), outline);
    for (int i = 0; i < outline.kernels_size(); ++i) {
      const v1::Signature& entry = outline.kernels(i);
      kernel_names.push_back(entry.name());
      if (flags.kernels.empty() ? !preset.empty() && preset != entry.name()
                                : !Contains(flags.kernels, entry.name()))
        continue;
      if (kernel.has_notation()) {
        kernel.mutable_notation()->set_kernel_name(entry.name());
        kernel.mutable_notation()->set_text(excerpts.Of(i));
      }
      wanted.emplace_back(path, kernel);
    }
  }
  const std::string files = fmt::format("{}", fmt::join(flags.files, ", "));
  if (!has_launch && std::max(flags.grid, flags.block) > 1)
    Refuse("--grid and --block are for SSA and block kernels, and {} has none", files);
  for (const auto& [name, value] : sizes) {
    if (!settable.contains(name))
      Refuse("-D {0}: there is no such size in {1}; add a line such as `size {0} = 64`{2}{3}", name,
             files, settable.empty() ? "" : ", or set one of: ", fmt::join(settable, " "));
  }
  for (const std::string& name : flags.kernels) {
    if (!Contains(kernel_names, name))
      Refuse("-k {}: there is no such kernel in {}; the kernels are: {}", name, files,
             fmt::join(kernel_names, " "));
  }
  if (wanted.empty()) Refuse("{}: `kernel_name` names none of its kernels", files);
  std::vector<ChosenKernel> chosen;

  for (const auto& [path, kernel] : wanted) {
    // An SSA has an estimate even if it is refused.
    const bool name_will_do =
        flags.view == "estimate" && (kernel.has_ssa() || kernel.has_ssa_json());
    chosen.push_back({kernel, ParseFile(daemon, path, kernel, name_will_do).kernels(0)});
  }
  ApplyStrides(daemon, flags, Map(wanted, [](const auto& one) { return one.first; }), chosen);
  if (!flags.samples.empty()) ReadSamples(flags.samples, chosen);
  return chosen;
}

ChosenKernel OnlyKernel(Connection& daemon, const Flags& flags) {
  std::vector<ChosenKernel> kernels = ChooseKernels(daemon, flags);
  if (kernels.size() != 1)
    Refuse("{} has {} kernels: choose one with -k", fmt::join(flags.files, " with "),
           kernels.size());
  return std::move(kernels[0]);
}

v1::Options OptionsFrom(const Flags& flags) {
  auto options = ListingNewerTargets<v1::Options>();
  options.set_launches_run_time_sizes(true);
  options.set_launches_graphs(true);
  options.set_tf32(flags.tf32);
  options.set_threads(flags.threads);
  options.set_alignment(flags.alignment);
  return options;
}

v1::ScheduleChoice ScheduleFrom(const Flags& flags) {
  constexpr std::string_view kRandom = "random:";
  v1::ScheduleChoice choice;
  if (flags.schedule == "default") {
    choice.set_use_default(true);
  } else if (flags.schedule.starts_with(kRandom)) {
    const auto seed = ParseInteger<uint64_t>(flags.schedule.substr(kRandom.size()));
    if (!seed) Refuse("--schedule {}: expected a seed, as in random:7", flags.schedule);
    choice.set_random_seed(*seed);
  } else if (flags.schedule != "best") {
    choice.set_text(ReadText(flags.schedule));
    choice.set_file_name(AsUtf8(flags.schedule));
  }
  return choice;
}

v1::Build BuildFrom(const Flags& flags, const ChosenKernel& chosen) {
  v1::Build build;
  *build.mutable_kernel() = chosen.kernel;
  build.set_device(flags.device);
  build.set_target(flags.target);
  *build.mutable_options() = OptionsFrom(flags);
  *build.mutable_schedule() = ScheduleFrom(flags);
  return build;
}

v1::EntryFilter FilterFrom(const Flags& flags) {
  v1::EntryFilter filter;
  filter.set_match(flags.match);
  filter.set_device(flags.entry_device);
  filter.set_state(EnumNamed<v1::EntryState>(flags.state));
  if (!flags.older_than.empty()) {
    filter.mutable_older_than()->set_seconds(
        static_cast<int64_t>(ParseSeconds(flags.older_than, "--older-than")));
  }
  return filter;
}

v1::ListEntriesResponse MatchingEntries(const Flags& flags, bool details) {
  v1::ListEntriesRequest request;
  *request.mutable_filter() = FilterFrom(flags);
  request.set_details(details);
  return Connection(flags.endpoint).ListEntries(request);
}

double ParseSeconds(const std::string& text, const std::string& flag) {
  const std::map<std::string_view, double> units = {
      {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || !units.contains(end) || !(count >= 0 && count < 1e8))
    Refuse("{} {}: expected a time such as 500ms, 20s or 5m", flag, text);
  return count * units.at(end);
}

void CreateFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) Refuse("cannot create the folder {}: {}", path, error.message());
}

}  // namespace ugtune
