#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/util.h"
#include "codegen/target/atom.h"
#include "codegen/target/tensor_map.h"

// The loop nest: what the passes of the lowering read and write.
namespace ugtune {

enum class Space {
  kParam,      // The caller's buffer.
  kScalar,     // The caller's by-value argument.
  kSize,       // A run-time size.
  kWorkspace,  // Lives across launches.
  kLocal,      // A GPU block's shared memory, or a CPU thread's scratch.
  kRegister,   // Indexed by constants only, once unrolled.
  kTensorMap,  // An argument that describes another buffer: see Routine::maps.
};

struct Buffer {
  std::string name;
  DType type = DType::kF32;
  Space space = Space::kParam;
  int64_t elements = 0;  // At most.
  int64_t offset = 0;    // In bytes, within the local memory.
  int lanes = 1;         // Of each register.
  int alignment = 64;    // Of a local buffer, in bytes. Its room is a multiple of that.
  // Where it lies in the workspace, in bytes.
  Formula start;
  Formula bytes;

  bool IsGlobal() const { return space == Space::kParam || space == Space::kWorkspace; }
};

struct Write {
  enum class Kind {
    kStore,
    kStream,
    kPrefetch,  // Writes nothing, and never faults.
    kCopy,  // Of a load, to shared memory, where it may not arrive until a CopyFence waits for it.
  };
  int buffer = 0;
  Expr index = nullptr;
  Expr value = nullptr;
  Expr mask = nullptr;
  Kind kind = Kind::kStore;

  // A copy whose load folded away is a plain store.
  bool IsAsynchronous() const { return kind == Kind::kCopy && value->op == Op::kLoad; }
  Write Rewritten(Rewriter& rewriter) const {
    return {buffer, rewriter(index), rewriter(value), rewriter(mask), kind};
  }
};

struct Stmt;
using Block = std::vector<Stmt>;

// The writes, for every value of `unrolled` and `lane`, all at once: each value is computed from
// what memory held before any of them.
struct Assign {
  std::vector<Write> writes;
  std::vector<Expr> unrolled;
  Expr lane = nullptr;
  bool splits_edges = false;
  bool runs_ahead = false;  // It fills a slot of a pipeline that no thread reads in this step.
};

struct For {
  Expr var = nullptr;
  Expr begin = nullptr;
  Expr end = nullptr;
  bool repeats = false;  // To be written out.
  Block body;
  bool may_skip = false;  // It may have no step.
};

struct If {
  Expr test = nullptr;
  Block then;
  Block otherwise;
  bool usual = false;  // The test nearly always holds, so a CPU's compiler should favour `then`.
};

struct Barrier {
  int threads = 0;  // If not 0, just so many of the block's first threads meet.
};

// Closes a group of this thread's copies; or waits until just the latest `pending` groups are left.
struct CopyFence {
  bool waits = false;
  int pending = 0;
};

// Computes a value here, for the statements after it.
struct Let {
  Expr value = nullptr;
};

// An instruction that is run for its effect, as `ug_NAME<constants>(operands)`.
struct Intrinsic {
  struct Operand {
    enum class Kind { kValue, kAddress, kRegister };
    Expr value = nullptr;  // Or the element of `buffer`.
    Kind kind = Kind::kValue;
    int buffer = 0;
    bool operator==(const Operand&) const = default;
  };
  std::string name;
  std::vector<int64_t> constants;
  std::vector<Operand> operands;
  // The buffers that it uses, and those that may hold other values after it.
  std::vector<int> reads;
  std::vector<int> writes;
};
inline Intrinsic::Operand AddressOf(int buffer, Expr element) {
  return {element, Intrinsic::Operand::Kind::kAddress, buffer};
}
inline Intrinsic::Operand RegisterOf(int buffer, Expr element) {
  return {element, Intrinsic::Operand::Kind::kRegister, buffer};
}

// The rest say what is to be done, and leave how to the pass of their name.

// `copies`. Fills a tile: the write, for all values of the digits.
struct Copy {
  enum class Run { kNeither, kInTile, kInSource };
  struct Digit {
    Expr var = nullptr;
    Run run = Run::kNeither;  // Where it is contiguous, if it is a whole number of widths.
    Expr end = nullptr;       // If set, nothing reads the tile from this value on.
  };
  Write write;
  std::vector<Digit> digits;  // In the order of the source.
  int width = 1;              // Elements to move at once.
  bool in_pipeline = false;
};

// `atoms`. A warp or a warpgroup adds a * b, over all of `depth`, to the sums at each `a.side` and
// `b.side`.
struct Mma {
  // Where a factor lies, if its tile is in panels.
  struct Panels {
    int bytes = 0;           // Of a row. 0 if it is not.
    int64_t stride = 0;      // From one panel to the next, in elements.
    Expr element = nullptr;  // Before the swizzle.
  };
  struct Factor {
    Expr value = nullptr;       // Of the atom's type.
    Expr side = nullptr;        // The variable of its rows, or of its columns.
    Expr contiguous = nullptr;  // If it is a load of whole aligned rows, their variable.
    Expr next = nullptr;        // The one in `unrolled` that steps to the next atom on its side.
    Panels panels;
  };
  const Atom* atom = nullptr;
  Factor a;
  Factor b;
  Expr depth = nullptr;
  Expr counts = nullptr;       // False where a term is void. It leaves out one of the sides.
  Expr sums = nullptr;         // A load from a lane's registers,
  std::vector<Expr> slots;     // whose digits within one atom are these.
  std::vector<Expr> unrolled;  // The atoms of the tile.
};

// `pipeline`. Stands right inside a loop. Each step's copies run `depth` - 1 steps before its body.
struct Pipeline {
  int depth = 1;
  Block copies;
  Block body;
};

// `rings`. The copy engine fills tiles for `body`, in slots that take turns. If there are several,
// it stands right inside a loop, or inside a Ring that does, and the copies may run ahead.
struct Ring {
  struct Box {
    int map = 0;
    std::vector<Expr> coordinates;
    int tile = 0;
    Expr element = nullptr;
  };
  int depth = 1;
  Expr slot = nullptr;  // A variable, for the boxes and the body.
  int barriers = 0;     // A local buffer, with two for each slot.
  std::vector<Box> boxes;
  Block body;
};

// `waits`. Starts the products of a warpgroup that `body` calls. After it, just the latest
// `pending` of these statements may still be running.
struct Products {
  Block body;
  std::vector<Intrinsic::Operand> registers;  // Those that they use.
  int pending = 0;
};

// `cascade`. Stands right inside a loop, and runs at least once in each whole `period` of steps.
struct Every {
  int64_t period = 1;
  Block body;
};

struct Stmt : std::variant<Assign, For, If, Barrier, CopyFence, Let, Intrinsic, Copy, Mma, Pipeline,
                           Ring, Products, Every> {
  using variant::variant;

  // The blocks right inside it.
  std::vector<Block*> Blocks();
  std::vector<const Block*> Blocks() const;

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(this);
  }
  template <typename... Visitors>
  decltype(auto) Visit(Visitors&&... visitors) const {
    return std::visit(Overloaded{std::forward<Visitors>(visitors)...},
                      static_cast<const variant&>(*this));
  }
};

// One launch. Its body runs for each value of `block` and, on a GPU, of `thread`.
struct Routine {
  struct Map : TensorMap {
    int source = 0;  // A buffer.
  };
  std::shared_ptr<Builder> builder = std::make_shared<Builder>();
  std::vector<Buffer> buffers;  // The program's parameters come first, under their own ids.
  int first_size = 0;           // From this one on come its run-time sizes.
  std::vector<std::string> var_names;
  Expr block = nullptr;
  Expr thread = nullptr;
  Expr warp = nullptr;  // If set, the thread's, in a form that the compiler knows to be uniform.
  std::map<int, Map> maps;        // By buffer.
  std::vector<Expr> vector_vars;  // Those that become the lanes of CPU vectors.
  int64_t blocks = 1;
  Expr live_blocks = nullptr;  // If set, just so many of those run in a call: at least 1.
  bool balanced = false;       // As in Launch.
  std::set<int> bounds;        // The buffers that loops take their bounds from. It writes none.
  int64_t started = 1;         // `persist` is to leave so many blocks.
  int threads = 1;
  int resident = 1;
  // `rings` is to add a warpgroup that only starts copies. There, `thread` is past its extent.
  bool has_producer = false;
  int64_t local_bytes = 0;
  Block body;

  Expr NewVar(std::string name, int64_t extent);
  int NewBuffer(Buffer buffer);
  Expr LiveBlocks() const { return live_blocks != nullptr ? live_blocks : builder->Int(blocks); }
  Expr Warp();  // Sets `warp`, the first time.
  bool InRegisters(int buffer) const { return buffers[buffer].space == Space::kRegister; }
};

// Replaces each statement, innermost first, by what `rewrite` makes of it.
Block RewriteBottomUp(Block block, const std::function<Block(Stmt)>& rewrite);
// Applies `rewriter` to every expression, and drops the writes and branches that become dead.
Block RewriteValues(const Block& block, Rewriter& rewriter);
// Calls `visit` on every statement, outermost first.
void ForEach(const Block& block, const std::function<void(const Stmt&)>& visit);
// Every statement of one kind, in that order.
template <typename Kind>
std::vector<const Kind*> All(const Block& block) {
  std::vector<const Kind*> found;
  ForEach(block, [&](const Stmt& stmt) { found.push_back(stmt.As<Kind>()); });
  std::erase(found, nullptr);
  return found;
}
// How many Products may still be running after a block that ends with one, perhaps in Rings.
int PendingAfter(const Block& block);
std::vector<Expr> ValuesOf(const Assign& assign);
// The buffers that the Assigns and Intrinsics of a block load from, and store to.
std::set<int> ReadBy(const Block& block);
std::set<int> WrittenBy(const Block& block);

// `value`, with `test` in the mask of each load from memory that depends on one of `vars`.
Expr MaskLoads(const Routine& routine, Expr value, Expr test, const std::vector<int>& vars);

// A substitution for each value of `vars`, of which the last varies fastest.
using Digits = std::map<int, Expr>;
std::vector<Digits> EachValueOf(Builder& builder, const std::vector<Expr>& vars);

// Not 0 if a float of `type` in these u32 is infinite or NaN, for any value of `vars`.
Expr NonFiniteIn(Builder& builder, DType type, const std::vector<Expr>& words,
                 const std::vector<Expr>& vars);

// The builder keeps every test on indices as `terms < constant`.
bool IsIndexTest(Expr test);
// The least or greatest that `index` comes to as `vars` take all their values, or something past
// that. Null if it may wrap.
Expr Extreme(Builder& builder, Expr index, const std::vector<int>& vars, bool greatest);
// Whether `test` holds for all the values of `vars`, and false in doubt; or, unless `throughout`,
// for some, and true in doubt.
Expr HoldsOver(Builder& builder, Expr test, const std::vector<int>& vars, bool throughout);

// What `value` is in the lane of a warp whose number differs by the bits of `distance`.
Expr FromLane(Builder& builder, Expr value, int64_t distance);
// `value`, folded over `count` lanes of a warp that are `stride` apart. Each gets the result.
Expr FoldLanes(Builder& builder, Op op, Expr value, int64_t count, int64_t stride = 1);

// The nearest number that tf32 holds. A warpgroup's product would just drop the other bits.
Expr RoundToTf32(Builder& builder, Expr value);

// An index as a part that is worth a name, and a constant that an addressing mode can add.
std::pair<Expr, int64_t> SplitOffset(Builder& builder, Expr index);

std::string PrintLoops(const Routine& routine);

}  // namespace ugtune
