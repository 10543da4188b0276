// Tuned kernels in a C99 program, or in any language that can call C. Link with -lug_tune.
//
// Later releases only add functions, options, and fields at the end of the structs that the library
// hands out. Text is UTF-8 and ends in a 0. The library copies whatever it keeps.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

typedef enum {
  UG_TUNE_OK = 0,
  UG_TUNE_BAD_INPUT = 1,  // The kernel, an option, an argument or a saved file.
  UG_TUNE_FAILED = 2,     // Anything else, such as no compiler, or code for another device.
  UG_TUNE_MISSING = 3,    // From ug_tune_lookup: the cache has no winner.
  UG_TUNE_PENDING = 4,    // From ug_tune_wait: the search goes on.
} ug_tune_status;

// Why this thread's latest call was not OK. It lasts until the next such call.
const char* ug_tune_error(void);
const char* ug_tune_version(void);

// A kernel, with its options. While one thread changes it, no other may use it.
typedef struct ug_tune_request ug_tune_request;

typedef enum {
  UG_TUNE_NOTATION = 0,
  UG_TUNE_FILE = 1,      // The path of a .ug, .json, .pb or .pb.json file.
  UG_TUNE_PROTOBUF = 2,  // A serialized ugtune.v1.Kernel.
  UG_TUNE_SSA_JSON = 3,  // ug's SSA, as its serde prints it.
} ug_tune_form;

// `source` need not end in a 0.
ug_tune_status ug_tune_request_new(ug_tune_form form, const void* source, size_t bytes,
                                   ug_tune_request** request);
void ug_tune_request_free(ug_tune_request* request);

// As the flags of `ug-tune tune`:
//   text               kernel, device, server, token, tls-ca, tls-cert, tls-key
//   a whole number     grid, block, trials, seed, threads, align
//   seconds            budget
//   "true" or "false"  force, tf32, deterministic
ug_tune_status ug_tune_request_set(ug_tune_request* request, const char* option, const char* value);
ug_tune_status ug_tune_request_set_size(ug_tune_request* request, const char* size, int64_t value);
// Makes it a run-time size, from `begin` to `end` - 1.
ug_tune_status ug_tune_request_set_range(ug_tune_request* request, const char* size, int64_t begin,
                                         int64_t end);
// A layout to tune for, in elements, as in "1, T".
ug_tune_status ug_tune_request_set_strides(ug_tune_request* request, const char* buffer,
                                           const char* strides);
// Sets a `type` or `const` line, as in ("W", "bf16").
ug_tune_status ug_tune_request_define(ug_tune_request* request, const char* name,
                                      const char* value);
// A real value of an input, to time on. It is dense, and in the host's memory.
ug_tune_status ug_tune_request_set_sample(ug_tune_request* request, const char* input,
                                          const char* dtype, const int64_t* shape, size_t rank,
                                          const void* data, size_t bytes);

// A loaded kernel. Any number of threads may use it at once, and it outlives its request. A call
// that makes one leaves NULL there unless it is OK.
typedef struct ug_tune_function ug_tune_function;

// Searches, or answers from the cache. With no server set, a local daemon is started.
ug_tune_status ug_tune_tune(const ug_tune_request* request, ug_tune_function** function);
ug_tune_status ug_tune_lookup(const ug_tune_request* request, ug_tune_function** function);
// Starts no search. It builds the default schedule, or if `best`, the cache's where it has one.
ug_tune_status ug_tune_compile(const ug_tune_request* request, bool best,
                               ug_tune_function** function);
// The function runs the default schedule until a search in the background ends.
ug_tune_status ug_tune_start(const ug_tune_request* request, ug_tune_function** function);
ug_tune_status ug_tune_wait(const ug_tune_function* function, double seconds);

// The copy shares the code, and either may be freed first.
ug_tune_status ug_tune_function_copy(const ug_tune_function* function, ug_tune_function** copy);
void ug_tune_function_free(ug_tune_function* function);

// Loading needs no daemon or compiler. The file holds native code: load only what you trust.
ug_tune_status ug_tune_save(const ug_tune_function* function, const char* path);
ug_tune_status ug_tune_load(const char* path, ug_tune_function** function);
// The same, with that file's bytes. Pass `*data` to free().
ug_tune_status ug_tune_serialize(const ug_tune_function* function, void** data, size_t* bytes);
ug_tune_status ug_tune_deserialize(const void* data, size_t bytes, ug_tune_function** function);

typedef struct {
  const char* name;
  const char* dtype;  // As in the notation: "f32", "bf16", "bool".
  size_t rank;
  const int64_t* shape;  // With run-time sizes, the largest.
  bool scalar;
  bool input;
  bool output;
  bool partly_written;  // Some of this output's elements keep their values.
  bool constant;        // It is declared `const`.
} ug_tune_parameter;

// One that is known only at run time. A call reads it from this dimension of this argument.
typedef struct {
  const char* name;
  int64_t begin;
  int64_t end;
  int64_t typical;
  size_t parameter;
  size_t dimension;
} ug_tune_size;

typedef struct {
  const char* name;
  const char* fingerprint;  // Shared by functions that compute the same from the same arguments.
  const char* schedule;
  size_t parameter_count;
  const ug_tune_parameter* const* parameters;  // In the order of the arguments.
  size_t size_count;
  const ug_tune_size* const* sizes;
  uint64_t workspace_bytes;  // With run-time sizes, the most.
  uint32_t alignment;        // It was tuned for buffers that start at multiples of this.
  bool open_ended;           // Buffers are flat, and may be longer than their shapes.
  bool on_gpu;
  // The rest is set only if it is tuned.
  bool tuned;
  bool cached;
  bool noisy;
  const char* key;
  const char* device;
  double time_us;
  double default_time_us;
} ug_tune_info;

// Of the code that a launch would run now. It lasts for as long as `function` does.
ug_tune_status ug_tune_describe(const ug_tune_function* function, const ug_tune_info** info);
// Both take one value for each run-time size. `shape` needs room for the parameter's rank.
ug_tune_status ug_tune_shape_at(const ug_tune_function* function, size_t parameter,
                                const int64_t* sizes, size_t size_count, int64_t* shape);
ug_tune_status ug_tune_workspace_bytes_at(const ug_tune_function* function, const int64_t* sizes,
                                          size_t size_count, uint64_t* bytes);

typedef enum { UG_TUNE_BUFFER = 0, UG_TUNE_INTEGER = 1, UG_TUNE_REAL = 2 } ug_tune_kind;

// Zero what is not used, as {.address = x} and {.kind = UG_TUNE_REAL, .real = 0.5} do.
typedef struct {
  ug_tune_kind kind;
  const void* address;  // Of the element at 0, 0, ..., on the kernel's device.
  // A shape is needed with strides, or to give a run-time size. With none, no length is checked.
  size_t rank;
  const int64_t* shape;
  const int64_t* strides;  // In elements. With none, it is dense and row-major.
  int64_t integer;
  double real;
} ug_tune_argument;

typedef struct {
  void* stream;  // A cudaStream_t or CUstream.
  int gpu;       // Its ordinal, or -1 for the thread's current one.
  // Scratch memory, aligned to 256 bytes. If there is too little, the function brings its own.
  void* workspace;
  uint64_t workspace_bytes;
} ug_tune_launch_options;

// Takes one argument for each parameter; `options` may be NULL. On a GPU, it only queues the work.
// The first call with a new layout waits for a daemon to build it.
ug_tune_status ug_tune_launch(const ug_tune_function* function, const ug_tune_argument* arguments,
                              size_t count, const ug_tune_launch_options* options);

// The function of the parameters that are not named. The buffers must outlive it. Once every
// `const` parameter is bound, the first launch packs those, and no later one does. A run-time size
// that a bound shape gives is fixed. The result cannot be saved, and its fingerprint is empty.
ug_tune_status ug_tune_bind(const ug_tune_function* function, const char* const* names,
                            const ug_tune_argument* arguments, size_t count,
                            ug_tune_function** bound);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif
