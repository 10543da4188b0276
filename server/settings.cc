#include "server/settings.h"

#include <CLI/CLI.hpp>

#include "base/files.h"

namespace ugtune {
namespace {

class ConfigWithBom : public CLI::ConfigTOML {
 public:
  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    const std::string text(std::istreambuf_iterator<char>(file), {});
    std::istringstream clean{std::string(WithoutBom(text))};
    return CLI::ConfigTOML::from_config(clean);
  }
};

}  // namespace

std::variant<Settings, int> ReadSettings(int argc, char** argv) {
  Settings settings;
  CLI::App app("The ug-tune daemon. It listens on $UG_TUNE_HOME/ug-tuned.sock.", "ug-tuned");
  app.footer(
      "Example, for a team:\n"
      "  ug-tuned --listen 0.0.0.0:7433 --tls-cert cert.pem --tls-key key.pem --tokens tokens");
  app.set_version_flag("--version", UG_TUNE_VERSION);
  const CLI::Option& config = *app.set_config("--config", Home::FromEnvironment().config(),
                                              "A file of these options, as in `max-queue = 100`");
  app.config_formatter(std::make_shared<ConfigWithBom>());
  app.allow_config_extras(CLI::config_extras_mode::error);

  Access::Options& access = settings.access;
  app.add_option("--listen", access.listen, "Also serve on this TCP address, as HOST:PORT");
  app.add_option("--tls-cert", access.tls_cert, "The daemon's certificate chain, in PEM");
  app.add_option("--tls-key", access.tls_key, "Its private key, in PEM");
  app.add_option("--client-ca", access.client_ca,
                 "Require client certificates that this CA signed");
  app.add_option("--tokens", access.tokens,
                 "Require a token of this file: NAME ROLE TOKEN on each line");
  app.add_option("--metrics", settings.metrics, "Serve Prometheus metrics on 127.0.0.1:PORT");

  Limits& limits = settings.limits;
  const auto number = [&](const std::string& name, auto& value, const std::string& help) {
    app.add_option(name, value, help)->check(CLI::Range(0.0, 1e9))->capture_default_str();
  };
  const auto size = [&](const std::string& name, int64_t& value, const std::string& help) {
    return app.add_option(name, value, help)
        ->transform(CLI::AsSizeValue(false).description("SIZE"));
  };
  number("--max-queue", limits.queued_jobs, "The most jobs that may wait");
  number("--trial-timeout", limits.trial_s, "Seconds after which a small candidate has hung");
  app.add_option("--noise-limit", limits.contention,
                 "A time is noisy if other programs took more than this share of it")
      ->envname("UG_TUNE_NOISE_LIMIT")
      ->check(CLI::Range(0.0, 1.0))
      ->capture_default_str();
  number("--drain", settings.drain_s, "Seconds that jobs get to finish after SIGTERM");
  number("--idle-exit", settings.idle_exit_s,
         "Exit after this many seconds without a call or a job");
  size("--cache-limit", limits.cache_bytes, "The most that the cache may hold, such as 2GB")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""));
  size("--log-size", settings.log_bytes, "The size at which the log rotates: 8MB by default")
      ->check(CLI::Range(int64_t{1024}, INT64_MAX).description(""));
  app.add_flag("--fresh", settings.fresh,
               "Drop the cores, priority, limits and OpenMP settings of the starting process");
  app.add_flag("--quiet", settings.quiet, "Log to the file only");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ConfigError& error) {
    std::cerr << "ug-tuned: " << config.as<std::string>() << ": " << error.what() << '\n';
    return 2;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return settings;
}

}  // namespace ugtune
