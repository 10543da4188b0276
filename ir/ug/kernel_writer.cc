#include "ir/ug/kernel_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "ir/ug/terms.h"

namespace ugtune::ug {
namespace {

class KernelWriter {
 public:
  KernelWriter(const Draft& draft, Kernel& kernel) : draft_(draft), kernel_(kernel) {}

  void Run() {
    std::vector<Expr> roots;
    for (const Draft::Temporary& temporary : draft_.temporaries) roots.push_back(temporary.value);
    for (const Draft::Output& output : draft_.outputs) roots.push_back(output.value);
    for (const Expr root : roots) ++uses_[root];
    for (const Expr node : Reachable(roots)) {
      for (const Expr arg : node->args) ++uses_[arg];
    }
    for (const Draft::Output& output : draft_.outputs) {
      Statement statement = {.name = kernel_.params[output.param].name,
                             .output = output.param,
                             .written = output.written};
      Linear index = {.constant = output.written.offset};
      for (size_t i = 0; i < output.vars.size(); ++i) {
        statement.axes.push_back(Convert(output.vars[i])->id);
        index.terms.emplace_back(output.vars[i], output.written.strides[i]);
      }
      statement.indices = {Sum(index)};
      statement.value = Convert(output.value);
      kernel_.statements.push_back(std::move(statement));
    }
  }

 private:
  Expr Int(int64_t value) const { return kernel_.pool->Intern({.integer = value}); }
  Expr IndexOp(Op op, Expr a, Expr b) const {
    return kernel_.pool->Intern({.op = op, .args = {a, b}});
  }

  Expr Sum(const Linear& sum) {
    Expr total = nullptr;
    for (const auto& [term, coefficient] : sum.terms) {
      const Expr part =
          coefficient == 1 ? Convert(term) : IndexOp(Op::kMul, Convert(term), Int(coefficient));
      total = total == nullptr ? part : IndexOp(Op::kAdd, total, part);
    }
    if (total == nullptr) return Int(sum.constant);
    return sum.constant == 0 ? total : IndexOp(Op::kAdd, total, Int(sum.constant));
  }

  // With `pad`, unless intervals prove it in range.
  Expr Access(Node access, Expr definition) const {
    const std::vector<int64_t> shape = kernel_.ShapeOf(&access);
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] == 0 || !access.args[i]->range.Within({0, shape[i] - 1})) access.integer = 1;
    }
    if (access.integer == 1) access.args.push_back(kernel_.pool->Intern({.type = access.type}));
    return kernel_.pool->Intern(std::move(access), definition);
  }

  int AddTemporary(std::vector<int> axes, Expr value) const {
    const int id = Count(kernel_.statements);
    kernel_.statements.push_back({fmt::format("t{}", id), std::move(axes), value});
    return id;
  }

  Expr Read(int id, std::vector<Expr> indices) const {
    const Expr definition = kernel_.statements[id].value;
    return Access({.op = Op::kRead, .type = definition->type, .id = id, .args = std::move(indices)},
                  definition);
  }

  Expr Named(Expr value) const {
    std::vector<Expr> indices;
    indices.reserve(value->vars.size());
    for (const int axis : value->vars) indices.push_back(kernel_.AxisValue(axis));
    return Read(AddTemporary(value->vars, value), std::move(indices));
  }

  int TemporaryFor(int id) {
    if (temporaries_.contains(id)) return temporaries_[id];
    std::vector<int> axes;
    for (const Expr var : draft_.temporaries[id].vars) axes.push_back(Convert(var)->id);
    const int statement = AddTemporary(axes, Convert(draft_.temporaries[id].value));
    return temporaries_[id] = statement;
  }

  Expr ConvertAnew(Expr node) {
    if (node->op == Op::kAffine) return Sum(Linear::Of(node));
    if (node->op == Op::kVar) return kernel_.AxisValue(AddAxis(kernel_, node->integer));
    const bool accesses = node->op == Op::kLoad || node->op == Op::kRead;
    Node copy = *node;
    if (accesses) copy.args.pop_back();
    for (Expr& arg : copy.args) {
      const DType type = arg->type;
      arg = Convert(arg);
      // Written inside an index, narrower arithmetic would widen.
      if (node->type == DType::kI64 && type != DType::kI64 && arg->op > Op::kRead) arg = Named(arg);
    }
    if (node->op == Op::kRead) return Read(TemporaryFor(node->id), copy.args);
    return accesses ? Access(std::move(copy), nullptr) : kernel_.pool->Intern(std::move(copy));
  }

  Expr Convert(Expr node) {
    if (const auto found = converted_.find(node); found != converted_.end()) return found->second;
    if (++depth_ > kMostDepth) RefuseDepth();
    Expr result = ConvertAnew(node);
    --depth_;
    if (result->depth > kMostDepth) RefuseDepth();
    // Without a name, a shared value would print once for each path to it.
    constexpr int kDeepestUnnamed = 4;
    if (uses_[node] > 1 && result->depth > kDeepestUnnamed) result = Named(result);
    return converted_[node] = result;
  }

  [[noreturn]] static void RefuseDepth() {
    Refuse("with what it reads back from memory, the kernel is over {} operators deep", kMostDepth);
  }

  const Draft& draft_;
  Kernel& kernel_;
  absl::flat_hash_map<Expr, int> uses_;
  absl::flat_hash_map<Expr, Expr> converted_;
  std::map<int, int> temporaries_;
  int depth_ = 0;
};

}  // namespace

void WriteStatements(const Draft& draft, Kernel& kernel) { KernelWriter(draft, kernel).Run(); }

}  // namespace ugtune::ug
