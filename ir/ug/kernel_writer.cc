#include "ir/ug/kernel_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "ir/kernel/kernel_builder.h"
#include "ir/ug/terms.h"

namespace ugtune::ug {
namespace {

class KernelWriter {
 public:
  KernelWriter(const Draft& draft, Kernel& kernel) : draft_(draft), kernel_(kernel), b_(kernel) {}

  void Run() {
    std::vector<Expr> roots = Map(draft_.temporaries, &Draft::Temporary::value);
    Append(roots, Map(draft_.outputs, &Draft::Output::value));
    for (const Draft::Output& output : draft_.outputs) {
      if (output.scattered_to != nullptr) roots.push_back(output.scattered_to);
    }
    for (const Expr root : roots) ++uses_[root];
    for (const Expr node : Reachable(roots)) {
      for (const Expr arg : node->args) ++uses_[arg];
    }
    for (const Draft::Output& output : draft_.outputs) {
      Statement statement = {.name = kernel_.params[output.param].name,
                             .output = output.param,
                             .written = output.written,
                             .scatters = output.scattered_to != nullptr,
                             .adds = output.adds};
      Linear index = {.constant = output.written.offset};
      for (size_t i = 0; i < output.vars.size(); ++i) {
        statement.axes.push_back(Convert(output.vars[i])->var());
        index.terms.emplace_back(output.vars[i], output.written.strides[i]);
      }
      statement.indices = {statement.scatters ? Convert(output.scattered_to) : Sum(index)};
      statement.value = Convert(output.value);
      kernel_.statements.push_back(std::move(statement));
    }
  }

 private:
  Expr Sum(const Linear& sum) {
    Expr total = nullptr;
    for (const auto& [term, coefficient] : sum.terms)
      total = b_.AddTerm(total, Convert(term), coefficient);
    return total != nullptr && sum.constant == 0 ? total
                                                 : b_.AddTerm(total, b_.Int(sum.constant), 1);
  }

  // Zero, unless intervals prove the indices in range.
  Expr FillFor(const std::vector<Expr>& indices, const std::vector<int64_t>& shape,
               DType type) const {
    const auto inside = [](Expr index, int64_t extent) {
      return extent > 0 && index->range.Within({0, extent - 1});
    };
    return std::ranges::equal(indices, shape, inside) ? nullptr : b_.Zero(type);
  }

  int TemporaryFor(int id) {
    if (temporaries_.contains(id)) return temporaries_[id];
    const auto axes =
        Map(draft_.temporaries[id].vars, [&](Expr var) { return Convert(var)->var(); });
    const int statement = b_.AddTemporary(axes, Convert(draft_.temporaries[id].value));
    return temporaries_[id] = statement;
  }

  Expr ConvertAnew(Expr node) {
    if (node->op == Op::kAffine) return Sum(Linear::Of(node));
    if (node->op == Op::kVar) return kernel_.AxisValue(AddAxis(kernel_, node->integer));
    Node copy = *node;
    if (node->IsAccess()) copy.args.pop_back();
    for (Expr& arg : copy.args) {
      const DType type = arg->type;
      arg = Convert(arg);
      // Written inside an index, narrower arithmetic would widen.
      if (node->type == DType::kI64 && type != DType::kI64 && arg->IsComputed())
        arg = b_.Named(arg);
    }
    if (!node->IsAccess()) return b_.Intern(std::move(copy));
    if (node->op == Op::kRead) copy.id = TemporaryFor(node->temporary());
    const Expr fill = FillFor(copy.args, kernel_.ShapeOf(&copy), node->type);
    return node->op == Op::kRead ? b_.Read(copy.temporary(), copy.args, fill)
                                 : b_.Load(copy.buffer(), copy.args, fill);
  }

  Expr Convert(Expr node) {
    if (const auto found = converted_.find(node); found != converted_.end()) return found->second;
    if (++depth_ > kMostDepth) RefuseDepth();
    Expr result = ConvertAnew(node);
    --depth_;
    if (result->depth > kMostDepth) RefuseDepth();
    // Without a name, a shared value would print once for each path to it.
    constexpr int kDeepestUnnamed = 4;
    if (uses_[node] > 1 && result->depth > kDeepestUnnamed) result = b_.Named(result);
    return converted_[node] = result;
  }

  [[noreturn]] static void RefuseDepth() {
    Refuse("with what it reads back from memory, the kernel is over {} operators deep", kMostDepth);
  }

  const Draft& draft_;
  Kernel& kernel_;
  KernelBuilder b_;
  absl::flat_hash_map<Expr, int> uses_;
  absl::flat_hash_map<Expr, Expr> converted_;
  std::map<int, int> temporaries_;
  int depth_ = 0;
};

}  // namespace

void WriteStatements(const Draft& draft, Kernel& kernel) { KernelWriter(draft, kernel).Run(); }

}  // namespace ugtune::ug
