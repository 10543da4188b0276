// Tuned kernels in a C++17 program. Bad input throws std::invalid_argument, and any other failure
// std::runtime_error.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace ug_tune {

// From `begin` to `end` - 1, as in the notation.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// A kernel, in any of the languages that ug-tune reads.
struct Kernel {
  enum class Form { kNotation, kFile, kProtobuf };
  using Sizes = std::map<std::string, int64_t>;

  // `name` chooses among several kernels, and `sizes` overrides `size` lines.
  static Kernel FromText(std::string text, Sizes sizes = {}, std::string name = "") {
    return {Form::kNotation, std::move(text), std::move(sizes), std::move(name)};
  }
  // .ug, ug's SSA as .json, or a protobuf Kernel as .pb or .pb.json.
  static Kernel FromFile(std::string path, Sizes sizes = {}, std::string name = "") {
    return {Form::kFile, std::move(path), std::move(sizes), std::move(name)};
  }
  // A serialized ugtune.v1.Kernel.
  static Kernel FromProtobuf(std::string bytes) {
    return {Form::kProtobuf, std::move(bytes), {}, {}};
  }

  // This kernel with other values for `type` and `const` lines, as in {{"W", "bf16"}}.
  Kernel Defining(const std::map<std::string, std::string>& values) const;

  Form form = Form::kNotation;
  std::string source;
  Sizes sizes;
  std::string name;
  // The launch shape of an SSA or block kernel; 0 leaves it as it is.
  uint32_t grid = 0;
  uint32_t block = 0;
  // Makes these sizes run-time ones. A value in `sizes` is then the typical one.
  std::map<std::string, Range> ranges = {};
  // The layouts to tune for, in elements, as in {"x", "1, T"}. Each call still gives its own.
  std::map<std::string, std::string> strides = {};
};

// A real value of an input, to time on. It is dense, and in the host's memory.
struct Sample {
  std::string dtype;
  std::vector<int64_t> shape;
  const void* data = nullptr;
};

struct Progress {
  std::string phase;
  double elapsed_s = 0;
  double best_us = 0;  // 0 until something has been timed.
  double default_us = 0;
  uint32_t measured = 0;
  // For a graph: the part in hand, and how many of the searches planned so far have ended.
  std::string part = {};
  uint32_t parts_done = 0;
  uint32_t parts = 0;
};

// As the flags of `ug-tune tune`.
struct Options {
  std::string device = "auto";
  double budget_s = 20;
  uint32_t trials = 0;
  uint64_t seed = 0;
  bool force = false;
  bool tf32 = false;
  uint32_t threads = 0;
  uint32_t alignment = 0;
  bool deterministic = false;
  std::map<std::string, Sample> samples = {};  // By their inputs' names.
};

// Client::Tune calls this on its own thread, about 20 times a second. If it throws, the search
// ends, and keeps its best so far.
using Watcher = std::function<void(const Progress&)>;

struct Parameter {
  std::string name;
  std::string dtype;           // As in the notation: "f32", "bf16", "bool".
  std::vector<int64_t> shape;  // With run-time sizes, the largest.
  bool scalar = false;
  bool input = false;
  bool output = false;
  bool partly_written = false;  // Some of this output's elements keep their values.
  bool constant = false;        // It is declared `const`.
  // In the notation, as in "T + 1". There are no strides if it was tuned as dense and row-major.
  std::vector<std::string> lengths = {};
  std::vector<std::string> strides = {};
};

// One that is known only at run time.
struct Size {
  std::string name;
  Range range;
  int64_t typical = 0;
  // A call reads it from this dimension of this argument's shape.
  size_t parameter = 0;
  size_t dimension = 0;
};

// One of the distinct kernels that a graph is cut into. Each has a cache entry of its own.
struct Part {
  std::string name;
  std::string key;
  uint32_t count = 0;  // Of the steps that run it in each call.
  bool tuned = false;  // If not, it runs its default schedule.
  double time_us = 0;  // Of one step, alone. 0 if it was never timed.
  double default_time_us = 0;
};

struct StepTime {
  std::string name;
  int part = -1;  // A position in Info::parts. -1 if the kernel is no graph.
  double time_us = 0;
};

struct Info {
  std::string name;
  std::vector<Parameter> parameters;  // In the order of the arguments.
  bool open_ended = false;            // Buffers are flat, and may be longer than their shapes.
  bool on_gpu = false;
  uint32_t alignment = 1;        // It was tuned for buffers that start at multiples of this.
  uint64_t workspace_bytes = 0;  // With run-time sizes, the most.
  std::string schedule;
  // The rest is set only if it is tuned.
  bool tuned = false;
  bool cached = false;
  std::string key;
  std::string device;
  double time_us = 0;
  double default_time_us = 0;
  std::vector<Size> sizes = {};  // Set even if it is not tuned.
  bool noisy = false;  // The machine was busy while it was timed, so the next Tune searches again.
  std::vector<Part> parts = {};  // Empty unless it is a graph. Set even if it is not tuned.
};

// A buffer's address on the kernel's device, or a scalar's value.
struct Argument {
  Argument() = default;
  Argument(const void* buffer) : address(const_cast<void*>(buffer)) {}
  // The address is that of the element at 0, 0, ... Strides are in elements, and may be 0 or
  // negative. With none, it is dense and row-major.
  Argument(const void* buffer, std::vector<int64_t> its_shape,
           std::vector<int64_t> its_strides = {})
      : address(const_cast<void*>(buffer)),
        shape(std::move(its_shape)),
        strides(std::move(its_strides)) {}
  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Argument(Number value) {
    if constexpr (std::is_integral_v<Number>) integer = static_cast<int64_t>(value);
    real = static_cast<double>(value);
  }

  void* address = nullptr;
  std::optional<int64_t> integer;
  std::optional<double> real;
  std::vector<int64_t> shape;  // Needed only with strides, or to give a run-time size.
  std::vector<int64_t> strides;
};

struct LaunchOptions {
  void* stream = nullptr;  // A cudaStream_t or CUstream.
  int gpu = -1;            // By default, the thread's current one.
  // Scratch memory, aligned to 256 bytes. If there is too little, the function brings its own.
  void* workspace = nullptr;
  uint64_t workspace_bytes = 0;
};

// Where the daemon is. What is left empty comes from UG_TUNE_SERVER, UG_TUNE_TOKEN and
// UG_TUNE_TLS_CA, _CERT and _KEY. With no address at all, a local daemon is started.
struct Server {
  std::string address;
  std::string token;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
};

// What a function was built from. Of the options, those that change its code are set.
struct Source {
  Kernel kernel;
  Options options;
  Server server;
};

// As the flags of `ug-tune grad`. An empty list means every buffer of floats.
struct GradientOptions {
  std::vector<std::string> wanted = {};
  std::vector<std::string> given = {};
  bool save = false;
};

// Both kernels are in the notation, with dense buffers.
struct Gradient {
  // It takes the kernel's inputs, then `saved`, and then the outputs' gradients.
  Kernel backward;
  // The kernel with more outputs, if `saved` needs those.
  std::optional<Kernel> forward;
  std::vector<std::string> saved;
  std::map<std::string, std::string> names;  // Of each buffer's gradient, in `backward`.
};

// A loaded kernel. Copies share it, and any number of threads may call it at once.
class Function {
 public:
  // Of the code that a launch would run now. It stays valid for as long as the function does.
  const Info& info() const;

  // For these run-time sizes, in the order of info().sizes.
  std::vector<int64_t> ShapeAt(size_t parameter, const std::vector<int64_t>& sizes) const;
  uint64_t WorkspaceBytesAt(const std::vector<int64_t>& sizes) const;

  // Takes one argument for each parameter. On a GPU, it only queues the work. The first call with
  // a new layout waits for the daemon to build it.
  void Launch(const Argument* arguments, size_t count, const LaunchOptions& options = {}) const;
  void operator()(std::initializer_list<Argument> arguments, void* stream = nullptr) const {
    Launch(arguments.begin(), arguments.size(), {stream});
  }

  // Launches it on a CPU, and gives the time of each step that ran, in order.
  std::vector<StepTime> TimeSteps(const Argument* arguments, size_t count) const;

  // The function of the parameters that are left. The buffers must outlive it. Once every `const`
  // parameter is bound, the first call packs those, and no later one does. A run-time size that a
  // bound shape gives is fixed. The result cannot be saved, and has no fingerprint.
  Function Bind(const std::map<std::string, Argument>& arguments) const;

  // True once Client::Start's search is over, which it waits this long for. Throws if that failed,
  // and the default schedule then stays in use.
  bool Wait(double seconds = 1e9) const;

  // One file with the code that a launch would run now, for every layout built so far. A failure
  // leaves an earlier file whole.
  void Save(const std::string& path) const;
  // Needs no daemon or compiler, and throws if this machine cannot run the code. The file holds
  // native code: load only what you trust. `server` is asked only to build a new layout.
  static Function Load(const std::string& path, const Server& server = {});
  // The same, with that file's bytes.
  std::string Serialize() const;
  static Function Deserialize(std::string_view bytes, const Server& server = {});

  // 64 hex digits. Functions that share them take the same arguments and compute the same outputs,
  // whatever their names, schedules and devices.
  std::string Fingerprint() const;
  Source source() const;

 private:
  friend class Client;
  struct State;
  std::shared_ptr<State> state_;
};

// kBest is the cache's, and the default where it has none.
enum class Schedule { kDefault, kBest };

// Any thread may call it, and its functions may outlive it.
class Client {
 public:
  explicit Client(const Server& server = {});

  // Searches, or answers from the cache.
  Function Tune(const Kernel& kernel, const Options& options = {},
                const Watcher& watcher = {}) const;
  // Nothing, unless the cache has a winner.
  std::optional<Function> Lookup(const Kernel& kernel, const Options& options = {}) const;
  // Starts no search, and takes one compile at most. A default schedule is not checked on the
  // device.
  Function Compile(const Kernel& kernel, const Options& options = {},
                   Schedule schedule = Schedule::kDefault) const;
  Gradient Differentiate(const Kernel& kernel, const GradientOptions& options = {}) const;
  // Never waits for a search. With no winner in the cache, the function runs the default schedule
  // until there is one. The search goes on even if this program ends.
  Function Start(const Kernel& kernel, const Options& options = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ug_tune
