// ug-tune: the command line.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "base/cpu_targets.h"
#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "client/cli/commands.h"
#include "client/cli/completion.h"
#include "client/rpc/relay.h"

namespace ugtune {
namespace {

constexpr int kExitBadInput = 2;

// A command's help ends with those that start with it.
constexpr std::array<std::string_view, 26> kExamples = {
    "ug-tune tune examples/softmax.ug --budget 5s",
    "ug-tune tune model.ug -D T=512 --total-budget 2m --json",
    "ug-tune tune examples/softmax.ug -D R=1..2049",
    "ug-tune lookup examples/softmax.ug",
    "ug-tune run examples/softmax.ug --in inputs --out outputs",
    "ug-tune check examples/softmax.ug --device emu",
    "ug-tune show examples/softmax.ug --as cuda --target sm_90a",
    "ug-tune grad examples/softmax.ug",
    "ug-tune export examples/softmax.ug --out generated",
    "ug-tune export examples/softmax.ug -D R=1 --name softmax_row --out generated",
    "ug-tune save examples/softmax.ug --out softmax.ugk",
    "ug-tune run softmax.ugk --in inputs --out outputs",
    "ug-tune cache list --device H100",
    "ug-tune cache show softmax",
    "ug-tune cache stats",
    "ug-tune cache rm --state stale --older-than 30d",
    "ug-tune cache export --out tuned.jsonl",
    "ug-tune cache import tuned.jsonl",
    "ug-tune jobs --all",
    "ug-tune watch 3f9a01c2",
    "ug-tune cancel 3f9a01c2",
    "ug-tune devices --json",
    "ug-tune calibrate --device cpu",
    "ug-tune report --out report.html",
    "ug-tune stop",
    "ug-tune completion bash > ~/.local/share/bash-completion/completions/ug-tune"};

void AddExamples(CLI::App& command, const std::string& words) {
  std::string footer = "Examples:";
  for (const std::string_view example : kExamples) {
    if (example.starts_with(words)) footer += fmt::format("\n  {}", example);
  }
  command.footer(footer);
  for (CLI::App* part : command.get_subcommands({}))
    AddExamples(*part, words + " " + part->get_name());
}

void AddCount(CLI::App& command, const char* flag, uint32_t& count, const char* help) {
  command.add_option(flag, count, help)->check(CLI::PositiveNumber);
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", UG_TUNE_VERSION);
    Endpoint& endpoint = flags_.endpoint;
    app_.add_option("--server", endpoint.server,
                    "A daemon's socket, HOST:PORT or tls://HOST:PORT; by default $UG_TUNE_SERVER, "
                    "or a local one is started");
    app_.add_option_function<std::string>(
        "--token-file",
        [&](const std::string& path) { endpoint.token = WithoutBom(ReadFile(path)); },
        "Holds the token; by default it is $UG_TUNE_TOKEN");
    app_.add_option("--tls-ca", endpoint.tls_ca,
                    "The CA that signed the daemon's certificate, in PEM");
    app_.add_option("--tls-cert", endpoint.tls_cert, "A client certificate, in PEM");
    app_.add_option("--tls-key", endpoint.tls_key, "Its private key");
    app_.require_subcommand(1);
    app_.fallthrough();

    CLI::App& tune = KernelCommand(
        "tune", "Find the fastest checked schedule, or answer from the cache", TuneCommand);
    tune.add_option("--budget", flags_.budget,
                    "Search time for each kernel, such as 500ms, 20s (the default) or 5m");
    tune.add_option("--total-budget", flags_.total_budget,
                    "Search time that all the kernels share");
    AddCount(tune, "--trials", flags_.trials, "The most candidates to measure for each kernel");
    tune.add_option("--seed", flags_.seed, "For the search and the test inputs");
    tune.add_flag("--force", flags_.force, "Search on from the stored trials, even after a hit");
    tune.add_flag("--detach", flags_.detach, "Print each job's id, and leave it running")
        ->excludes("--total-budget");
    AddSamples(tune);
    AddJson(tune);
    AddJson(KernelCommand("lookup", "Answer from the cache, and never search", LookupCommand));

    CLI::App& run =
        KernelCommand("run", "Run a kernel, or what `save` wrote, on .npy files", RunCommand, 1);
    run.add_option("--in", flags_.in, "The folder with NAME.npy for each input")->required();
    run.add_option("--out", flags_.out, "The folder for the outputs")->required();
    AddSchedule(run);

    CLI::App& check = KernelCommand(
        "check", "Run the default and random schedules against the reference", CheckCommand);
    check.add_option("--schedules", flags_.schedules, "How many random schedules")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    check.add_option("--seed", flags_.seed, "For the schedules and the inputs");
    check.add_option("--schedule", flags_.schedule,
                     "random:SEED or a file, to check in place of the default");
    AddSamples(check);
    AddJson(check);

    CLI::App& show =
        KernelCommand("show", "Print one step of the way from kernel to code", ShowCommand);
    show.add_option("--as", flags_.view,
                    "kernel, graph, ssa, estimate, schedule, loops, c, cuda, hip or ptx")
        ->required();
    show.add_option(
        "--after", flags_.after_pass,
        "For loops: build, copies, atoms, pipeline, cascade, order, persist, barriers, "
        "rings, waits, allocate, edges, unroll, vectorize, sectors, legalize or number");
    AddSchedule(show);
    AddJson(show);

    CLI::App& grad =
        KernelCommand("grad", "Print a kernel's gradient, as another kernel", GradCommand, 1);
    grad.add_option("--wanted", flags_.wanted, "Only these inputs' gradients, as in --wanted x,w")
        ->delimiter(',')
        ->allow_extra_args(false);
    grad.add_option("--given", flags_.given, "Take only these outputs' gradients")
        ->delimiter(',')
        ->allow_extra_args(false);
    grad.add_flag("--save", flags_.saves, "Take small results of the forward kernel too");
    AddJson(grad);

    CLI::App& exporter =
        KernelCommand("export", "Write a header and a source file that build alone", ExportCommand);
    exporter.add_option("--out", flags_.out, "The folder for the files")->required();
    exporter.add_option("--name", flags_.name,
                        "Of the function and its files; by default, the kernel's");
    AddSchedule(exporter);

    CLI::App& save = KernelCommand(
        "save", "Write a kernel's code as one file, which runs with no daemon", SaveCommand, 1);
    save.add_option("--out", flags_.out, "The file, such as softmax.ugk")->required();
    AddSchedule(save);

    AddCacheCommands();
    AddJobCommands();
    AddJson(Command(app_, "devices", "List the devices", DevicesCommand));
    CLI::App& calibrate =
        AddJson(Command(app_, "calibrate", "Measure a device's ceilings again", CalibrateCommand));
    calibrate.add_option("--device", flags_.device, "auto, cpu, cuda or cuda:N");
    calibrate.add_option("--target", flags_.target, "In place of the device's best");
    AddCount(calibrate, "--threads", flags_.threads, "The most CPU threads to use");
    AddJson(AddFilter(Command(app_, "report", "Write the cache as one HTML page", ReportCommand)))
        .add_option("--out", flags_.out, "By default, ug-tune-report.html");
    Command(app_, "stop", "End the daemon", StopCommand);
    Command(app_, "completion", "Print a shell's completion script",
            [this](const Flags& /*flags*/) {
              fmt::print("{}", CompletionScript(app_, shell_));
              return 0;
            })
        .add_option("shell", shell_, "By default, bash")
        ->check(CLI::IsMember({"bash", "zsh"}));
    AddExamples(app_, "ug-tune");
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kExitBadInput;
    }
    return chosen_(flags_);
  }

 private:
  using Handler = std::function<int(const Flags&)>;

  CLI::App& Command(CLI::App& parent, const std::string& name, const std::string& help,
                    const Handler& handler) {
    return *parent.add_subcommand(name, help)->callback([this, handler] { chosen_ = handler; });
  }

  void AddCacheCommands() {
    CLI::App& cache = *app_.add_subcommand("cache", "Look after the cache")->require_subcommand(1);
    AddJson(AddFilter(Command(cache, "list", "List the entries", CacheListCommand)));
    AddJson(AddFilter(Command(cache, "show", "Show entries in full", CacheShowCommand)))
        .get_option("match")
        ->required();
    AddJson(
        AddFilter(Command(cache, "stats", "Count entries, trials and bytes", CacheStatsCommand)));
    CLI::App& remove =
        AddJson(AddFilter(Command(cache, "rm", "Remove entries", CacheRemoveCommand)));
    remove.add_flag("--all", flags_.all, "Needed if there is no filter");
    remove.add_flag("--trials-only", flags_.trials_only, "Keep the winners");
    AddJson(AddFilter(Command(cache, "export", "Write kernels and schedules as JSON lines",
                              CacheExportCommand)))
        .add_option("--out", flags_.out, "A file, in place of stdout");
    CLI::App& import =
        AddJson(Command(cache, "import", "Read what export wrote", CacheImportCommand));
    import.add_option("file", flags_.files, "Or - for stdin")->required();
    import.add_flag("--replace", flags_.replace, "Also replace entries that were tuned here");
  }

  void AddJobCommands() {
    AddJson(Command(app_, "jobs", "List the searches and checks", JobsCommand))
        .add_flag("--all", flags_.all, "Also the last 100 that ended");
    AddJson(Command(app_, "watch", "Follow jobs to their results", WatchCommand))
        .add_option("id", flags_.jobs, "As `jobs` shows it")
        ->required();
    CLI::App& cancel =
        AddJson(Command(app_, "cancel", "Stop jobs, which keep their best so far", CancelCommand));
    cancel.add_option("id", flags_.jobs, "As `jobs` shows it");
    cancel.add_flag("--all", flags_.all, "Every job");
  }

  CLI::App& AddFilter(CLI::App& command) {
    command.add_option("match", flags_.match, "A name, or the start of a key");
    command.add_option("--device", flags_.entry_device,
                       "Any part of the device's name, such as H100");
    command.add_option("--state", flags_.state, "Only entries in this state")
        ->check(CLI::IsMember({"complete", "partial", "stale"}));
    command.add_option("--older-than", flags_.older_than,
                       "Only those last written this long ago, such as 30d");
    return command;
  }

  CLI::App& KernelCommand(const std::string& name, const std::string& help, const Handler& handler,
                          int most_files = -1) {
    CLI::App& command = Command(app_, name, help, handler);
    command
        .add_option("file", flags_.files,
                    ".ug, ug's SSA as .json, or a protobuf Kernel as .pb or .pb.json")
        ->required()
        ->expected(1, most_files);
    command.add_option("-k,--kernel", flags_.kernels, "Only the kernel of this name")
        ->allow_extra_args(false);
    command
        .add_option("-D", flags_.sizes,
                    "Set a size, as in -D N=1024, or make it a run-time one, as in -D T=1..2049; "
                    "or a type or a constant, as in -D W=bf16")
        ->allow_extra_args(false);
    if (name != "run") {
      command
          .add_option("--strides", flags_.strides,
                      "A buffer's layout, in elements, as in --strides x=1,T")
          ->allow_extra_args(false);
    }
    command.add_flag("--deterministic", flags_.deterministic,
                     "Give a float += the same bits on every run");
    command
        .add_option("--device", flags_.device,
                    "auto, cpu, cuda[:N] or, for run and check, emu[:TARGET]")
        ->capture_default_str();
    command.add_option("--target", flags_.target,
                       fmt::format("In place of the device's own: sm_NN, sm_90a, gfxNNN (HIP), {}",
                                   fmt::join(Map(kCpuTargets, &CpuTarget::name), ", ")));
    AddCount(command, "--grid", flags_.grid,
             "The blocks that an SSA or block kernel is launched with");
    AddCount(command, "--block", flags_.block, "The threads in each block of an SSA kernel");
    command.add_flag("--tf32", flags_.tf32, "Allow f32 products to drop to tf32");
    AddCount(command, "--threads", flags_.threads, "The most CPU threads to use");
    AddCount(command, "--align", flags_.alignment,
             "The bytes that pointers are promised to be aligned to");
    return command;
  }

  void AddSamples(CLI::App& command) {
    command.add_option("--samples", flags_.samples,
                       "A folder with NAME.npy for any inputs, to use in place of random ones");
  }
  void AddSchedule(CLI::App& command) {
    command
        .add_option(
            "--schedule", flags_.schedule,
            "best, default, random:SEED, or a file: a schedule, or what `cache export` wrote")
        ->capture_default_str();
  }
  CLI::App& AddJson(CLI::App& command) {
    command.add_flag("--json", flags_.json, "Print one JSON object a line");
    return command;
  }

  CLI::App app_{"Finds the fastest checked schedule for a compute kernel, and remembers it.",
                "ug-tune"};
  Flags flags_;
  std::string shell_;
  Handler chosen_;
};

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) try {
  if (argc == 2 && argv[1] == ugtune::kRelayFlag) ugtune::ServeRelay();
  return ugtune::CommandLine().Run(argc, argv);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "ug-tune: %s\n", failure.what());
  return ugtune::ExitStatusOf(failure);
}
