// Builds a kernel, tunes it or takes it from the cache, and runs it on this program's own buffers.
#include <ug_tune/builder.h>

#include <cstdio>

int main() try {
  ug_tune::Builder b("scaled_row_sums");
  const auto scale = b.Scalar("scale", "f32");
  const auto x = b.Input("x", "f32", {512, 1000});
  const auto y = b.Output("y", "f32", {512});
  const auto row = b.Axis("row", 512);
  const auto column = b.Axis("column", 1000);
  b.Store(y(row), scale * Reduce("sum", {column}, x(row, column)));

  ug_tune::Options options;
  options.device = "cpu";
  options.budget_s = 2;
  const ug_tune::Function row_sums = ug_tune::Client().Tune(b.Build(), options);

  const std::vector<float> ones(512 * 1000, 1);
  std::vector<float> sums(512);
  row_sums({0.5, ones.data(), sums.data()});
  std::printf("sums[511] = %g, in %.1f us\n", sums[511], row_sums.info().time_us);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
