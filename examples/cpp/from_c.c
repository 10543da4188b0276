// Tunes a kernel through the C API, saves it, and runs what it loads back. Usage: from_c FILE.ugk
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ug_tune/c_api.h>

static void check(ug_tune_status status) {
  if (status == UG_TUNE_OK) return;
  fprintf(stderr, "%s\n", ug_tune_error());
  exit(1);
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : "scaled.ugk";
  const char* text =
      "size N = 100 in 1..1001\n"
      "kernel scaled(x: f32[N], k: f32) -> (y: f32[N]) {\n axis i: N\n y[i] = k * x[i]\n}";
  ug_tune_request* request;
  ug_tune_function* scaled;
  check(ug_tune_request_new(UG_TUNE_NOTATION, text, strlen(text), &request));
  check(ug_tune_request_set(request, "device", "cpu"));
  check(ug_tune_request_set(request, "trials", "2"));
  check(ug_tune_tune(request, &scaled));
  check(ug_tune_save(scaled, path));
  ug_tune_function_free(scaled);
  ug_tune_request_free(request);

  float x[] = {1, 2, 3}, y[3];
  const int64_t shape[] = {3};
  const ug_tune_argument arguments[] = {{.address = x, .rank = 1, .shape = shape},
                                        {.kind = UG_TUNE_REAL, .real = 0.5},
                                        {.address = y}};
  check(ug_tune_load(path, &scaled));
  check(ug_tune_launch(scaled, arguments, 3, NULL));
  ug_tune_function_free(scaled);
  printf("y[2] = %g\n", y[2]);
}
