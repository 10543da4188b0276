#include <algorithm>
#include <set>

#include "codegen/passes/neighbours.h"
#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// Works on straight-line code. A load's neighbours may be in any statement of it.
class Widener {
 public:
  Widener(const Routine& routine, const Target& target)
      : routine_(routine), target_(target), b_(*routine.builder) {}

  Block Run(const std::vector<const Assign*>& statements) {
    std::vector<Expr> values;
    for (const Assign* assign : statements) {
      ragged_ &= !assign->splits_edges;
      for (const Write& write : assign->writes) {
        if (write.kind != Write::Kind::kCopy)
          Append(values, {write.index, write.value, write.mask});
      }
    }
    std::vector<Access> loads;
    for (const Expr load : NodesOf(Op::kLoad, values))
      loads.push_back({load->buffer(), load->index(), load->mask(), load});
    std::map<Expr, Member> members;
    for (const Chunk& chunk : FindChunks(loads)) {
      for (int lane = 0; lane < Count(chunk); ++lane) members[chunk[lane].value] = {chunk, lane};
    }
    Rewriter widen(b_, [&](Expr node, Rewriter& self) {
      return members.contains(node) ? Load(members.at(node), self) : nullptr;
    });
    Block block;
    for (const Assign* assign : statements) block.emplace_back(Stores(*assign, widen));
    return block;
  }

 private:
  struct Access {
    int buffer = 0;
    Expr index = nullptr;
    Expr mask = nullptr;
    Expr value = nullptr;
    bool operator==(const Access&) const = default;
  };
  using Chunk = std::vector<Access>;
  struct Member {
    Chunk chunk;
    int lane = 0;
  };

  // How many elements make `bytes`, if an access of that width may start here; else 0.
  int64_t Length(const Access& access, int bytes) const {
    const Buffer& buffer = routine_.buffers[access.buffer];
    if (buffer.space == Space::kRegister ||
        (buffer.space == Space::kParam && bytes > target_.alignment))
      return 0;
    const int elements = bytes / SizeOf(buffer.type);
    return elements > 1 && access.index->multiple % elements == 0 ? elements : 0;
  }

  // In global memory, the masks of a chunk may differ: it is then ragged at some edge.
  std::vector<Chunk> FindChunks(std::vector<Access> accesses) const {
    std::vector<Chunk> chunks;
    for (int bytes = kChunkBytes; bytes > 1; bytes /= 2) {
      for (const bool any_mask : {false, true}) {
        Neighbours<Access> neighbours;
        for (const Access& access : accesses) {
          if (any_mask && (!ragged_ || !routine_.buffers[access.buffer].IsGlobal() ||
                           access.mask->reads_memory))
            continue;
          neighbours.Add(b_, access.buffer, access.index, any_mask ? b_.Bool(true) : access.mask,
                         access);
        }
        std::set<std::tuple<int, Expr, Expr>> taken;
        for (Chunk& chunk :
             neighbours.TakeRuns([&](const Access& access) { return Length(access, bytes); })) {
          for (const Access& access : chunk)
            taken.emplace(access.buffer, access.index, access.mask);
          chunks.push_back(std::move(chunk));
        }
        std::erase_if(accesses, [&](const Access& access) {
          return taken.contains({access.buffer, access.index, access.mask});
        });
      }
    }
    return chunks;
  }

  Expr Whole(const Chunk& chunk) const {
    Expr whole = b_.Bool(true);
    for (const Access& access : chunk) {
      for (const Expr test : Conjuncts(access.mask)) whole = b_.And(whole, test);
    }
    return whole;
  }

  // When a member of a ragged chunk goes by itself. Null if the chunk is not ragged.
  Expr Alone(const Chunk& chunk, const Access& access) const {
    if (std::ranges::count(chunk, access.mask, &Access::mask) == Count(chunk)) return nullptr;
    return b_.And(access.mask, b_.Not(Whole(chunk)));
  }

  Expr Load(const Member& member, Rewriter& widen) const {
    const auto& [chunk, lane] = member;
    const Access& own = chunk[lane];
    const DType type = own.value->type;
    const Expr alone = Alone(chunk, own);
    const Expr whole = alone == nullptr ? widen(own.mask) : Whole(chunk);
    const Expr wide =
        b_.Extract(b_.Load(own.buffer, type, widen(chunk[0].index), whole, Count(chunk)), lane);
    return alone == nullptr
               ? wide
               : b_.Select(whole, wide, b_.Load(own.buffer, type, widen(own.index), alone));
  }

  Assign Stores(const Assign& assign, Rewriter& widen) const {
    Assign result;
    std::vector<Access> stores;
    for (const Write& write : assign.writes) {
      if (write.kind == Write::Kind::kCopy) {
        result.writes.push_back(write);
      } else {
        stores.push_back({write.buffer, write.index, write.mask, write.value});
      }
    }
    std::map<std::pair<int, Expr>, Chunk> chunk_at;
    for (const Chunk& chunk : FindChunks(stores)) {
      for (const Access& access : chunk) chunk_at[{access.buffer, access.index}] = chunk;
    }
    for (const Access& store : stores) {
      Expr mask = store.mask;
      if (const auto found = chunk_at.find({store.buffer, store.index});
          found != chunk_at.end() && Contains(found->second, store)) {
        const Chunk& chunk = found->second;
        mask = Alone(chunk, store);
        if (chunk[0] == store) {
          const Expr values = b_.Pack(widen(Map(chunk, &Access::value)));
          result.writes.push_back({store.buffer, widen(store.index), values, widen(Whole(chunk))});
        }
      }
      if (mask != nullptr)
        result.writes.push_back(
            {store.buffer, widen(store.index), widen(store.value), widen(mask)});
    }
    return result;
  }

  const Routine& routine_;
  const Target& target_;
  Builder& b_;
  bool ragged_ = true;  // Not where whole tiles have a body of their own: edges are rare.
};

}  // namespace

Block WidenAccesses(const Routine& routine, const Target& target, const Block& block) {
  Block result;
  std::vector<const Assign*> straight;
  const auto flush = [&] {
    Append(result, Widener(routine, target).Run(std::exchange(straight, {})));
  };
  for (const Stmt& stmt : block) {
    if (const Assign* assign = stmt.As<Assign>()) {
      straight.push_back(assign);
      continue;
    }
    flush();
    for (Block* inner : result.emplace_back(stmt).Blocks())
      *inner = WidenAccesses(routine, target, *inner);
  }
  flush();
  return result;
}

}  // namespace ugtune
