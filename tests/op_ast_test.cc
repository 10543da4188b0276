#include <nlohmann/json.hpp>

#include "base/files.h"
#include "ir/front_end.h"
#include "tests/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Shape = std::vector<uint64_t>;

// Builds an op AST. Each method adds a node and gives its number.
class Ast {
 public:
  explicit Ast(int args, v1::DType type = v1::DTYPE_F32) {
    for (int i = 0; i < args; ++i) kernel_.add_args()->set_dtype(type);
  }

  int Load(int src, const Shape& shape, const Shape& strides = {}, int offset = 0) {
    v1::OpNode::Load& load = *kernel_.add_nodes()->mutable_load();
    load.set_src(src);
    *load.mutable_layout() = Layout(shape, strides, offset);
    return Last();
  }
  int Const(float value) {
    kernel_.add_nodes()->mutable_const_()->set_f32(value);
    return Last();
  }
  int Unary(v1::UnaryOp op, int arg) {
    v1::OpNode::Unary& node = *kernel_.add_nodes()->mutable_unary();
    node.set_op(op);
    node.set_arg(arg);
    return Last();
  }
  int Binary(v1::BinaryOp op, int lhs, int rhs) {
    v1::OpNode::Binary& node = *kernel_.add_nodes()->mutable_binary();
    node.set_op(op);
    node.set_lhs(lhs);
    node.set_rhs(rhs);
    return Last();
  }
  int Reduce(v1::ReduceOp op, int arg, int axis) {
    v1::OpNode::Reduce& node = *kernel_.add_nodes()->mutable_reduce();
    node.set_op(op);
    node.set_arg(arg);
    node.set_axis(axis);
    return Last();
  }
  int Broadcast(int arg, int axis, int length) {
    v1::OpNode::Broadcast& node = *kernel_.add_nodes()->mutable_broadcast();
    node.set_arg(arg);
    node.set_axis(axis);
    node.set_dim_len(length);
    return Last();
  }
  Ast& Store(int dst, const Shape& shape, int value, const Shape& strides = {}, int offset = 0) {
    v1::OpStore& store = *kernel_.add_stores();
    store.set_dst(dst);
    store.set_value(value);
    *store.mutable_layout() = Layout(shape, strides, offset);
    return *this;
  }
  Kernel Read() const { return ReadOpAst(kernel_); }

 private:
  static v1::Layout Layout(const Shape& shape, const Shape& strides, int offset) {
    v1::Layout layout;
    layout.mutable_shape()->Add(shape.begin(), shape.end());
    layout.mutable_strides()->Add(strides.begin(), strides.end());
    layout.set_offset(offset);
    return layout;
  }
  int Last() const { return kernel_.nodes_size() - 1; }

  v1::OpKernel kernel_;
};

Ast Reduction(v1::ReduceOp op, int axis, const Shape& shape = {5, 7}) {
  Ast ast(2);
  Shape reduced = shape;
  reduced[axis] = 1;
  return ast.Store(1, reduced, ast.Reduce(op, ast.Load(0, shape), axis));
}

Ast Softmax() {
  Ast ast(2);
  const int x = ast.Load(0, {3, 7});
  const int e = ast.Unary(
      v1::UNARY_OP_EXP,
      ast.Binary(v1::BINARY_OP_SUB, x, ast.Broadcast(ast.Reduce(v1::REDUCE_OP_MAX, x, 1), 1, 7)));
  return ast.Store(
      1, {3, 7},
      ast.Binary(v1::BINARY_OP_DIV, e, ast.Broadcast(ast.Reduce(v1::REDUCE_OP_SUM, e, 1), 1, 7)));
}

// ug's sample kernels, from their descriptions.
std::map<std::string, Ast> UgSamples() {
  Ast add(3);
  add.Store(2, {5, 7},
            add.Binary(v1::BINARY_OP_ADD, add.Broadcast(add.Load(0, {5, 1}), 1, 7),
                       add.Broadcast(add.Load(1, {1, 7}), 0, 5)));
  Ast matmul(3);
  const int products =
      matmul.Binary(v1::BINARY_OP_MUL, matmul.Broadcast(matmul.Load(0, {4, 6, 1}), 2, 5),
                    matmul.Broadcast(matmul.Load(1, {1, 6, 5}), 0, 4));
  matmul.Store(2, {4, 1, 5}, matmul.Reduce(v1::REDUCE_OP_SUM, products, 1));
  Ast strided(2);
  strided.Store(1, {3, 4}, strided.Load(0, {3, 4}, {2, 8}, 9));
  Ast integers(4, v1::DTYPE_I32);
  integers.Store(
      2, {4, 6},
      integers.Binary(v1::BINARY_OP_DIV, integers.Unary(v1::UNARY_OP_NEG, integers.Load(0, {4, 6})),
                      integers.Load(1, {4, 6})));
  integers.Store(3, {4, 1}, integers.Reduce(v1::REDUCE_OP_MAX, integers.Load(2, {4, 6}), 1));
  Ast rank0(3);
  rank0.Store(1, {}, rank0.Binary(v1::BINARY_OP_MUL, rank0.Load(0, {}), rank0.Const(0.1F)));
  rank0.Store(2, {2, 3}, rank0.Binary(v1::BINARY_OP_SUB, rank0.Const(2.5F), rank0.Const(4)));
  return {{"op_softmax", Softmax()},
          {"op_row_sum", Reduction(v1::REDUCE_OP_SUM, 1)},
          {"op_row_prod", Reduction(v1::REDUCE_OP_PROD, 1)},
          {"op_row_min", Reduction(v1::REDUCE_OP_MIN, 1)},
          {"op_col_max", Reduction(v1::REDUCE_OP_MAX, 0)},
          {"op_empty_sum", Reduction(v1::REDUCE_OP_SUM, 1, {3, 0})},
          {"op_broadcast_add", add},
          {"op_matmul", matmul},
          {"op_strided_load", strided},
          {"op_i32", integers},
          {"op_rank0", rank0}};
}

std::string BytesOf(const nlohmann::json& arg, const char* field) {
  return arg["dtype"] == "f32" ? Bytes(arg[field].get<std::vector<float>>())
                               : Bytes(arg[field].get<std::vector<int>>());
}

TEST(OpAstTest, UgsSamplesGiveTheirRecordedResults) {
  const std::filesystem::path folder = SourcePath("../shared/ug-samples");
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "skipped: there is no ../shared/ug-samples";
  for (const auto& [name, ast] : UgSamples()) {
    const nlohmann::json args =
        nlohmann::json::parse(ReadFile(folder / (name + ".case.json")))["args"];
    std::vector<std::string> before;
    for (const nlohmann::json& arg : args) before.push_back(BytesOf(arg, "before"));
    for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")}) {
      const std::vector<std::string> after = Execute(ast.Read(), target, before);
      for (size_t i = 0; i < args.size(); ++i) {
        SCOPED_TRACE(fmt::format("{}, arg {}, on {}", name, i, target.name));
        if (args[i]["dtype"] == "i32") {
          EXPECT_EQ(after[i], BytesOf(args[i], "after"));
        }
        for (size_t n = 0; args[i]["dtype"] == "f32" && n < args[i]["after"].size(); ++n) {
          const double expected = args[i]["after"][n];
          EXPECT_NEAR(Values<float>(after[i])[n], expected, 2e-6 * std::fabs(expected));
        }
      }
    }
  }
}

TEST(OpAstTest, SamplesMatchTheReferenceAndPrintAsNotation) {
  for (const auto& [name, ast] : UgSamples()) {
    const Kernel kernel = ast.Read();
    ExpectSchedulesRight(kernel, RunnableCpuTargets()[0], 1);
    EXPECT_EQ(Canonicalize(Parse(PrintKernel(kernel))).key, Canonicalize(kernel).key)
        << PrintKernel(kernel);
  }
}

TEST(OpAstTest, SharesItsKeyWithTheSameKernelInTheNotation) {
  EXPECT_EQ(
      Canonicalize(Softmax().Read()).key,
      Canonicalize(Parse(ReadFile(SourcePath("bench/workloads/softmax.ug")), {{"R", 3}, {"C", 7}}))
          .key);
}

TEST(OpAstTest, EachStoreSeesTheEarlierOnes) {
  Ast ast(2);
  const int all = ast.Load(0, {6});
  ast.Store(0, {3}, ast.Const(9), {2});
  ast.Store(0, {2}, ast.Const(7), {}, 3);
  ast.Store(1, {6}, ast.Binary(v1::BINARY_OP_ADD, all, all));
  const auto out = Execute(ast.Read(), RunnableCpuTargets()[0], {Bytes<float>({0, 1, 2, 3, 4, 5})});
  EXPECT_THAT(Values<float>(out[0]), ElementsAre(9, 1, 9, 7, 7, 5));
  EXPECT_THAT(Values<float>(out[1]), ElementsAre(18, 2, 18, 14, 14, 10));
}

TEST(OpAstTest, SharedNodesDoNotMultiplyTheWork) {
  Ast ast(2);
  int value = ast.Load(0, {4});
  for (int i = 0; i < 100; ++i) value = ast.Binary(v1::BINARY_OP_ADD, value, value);
  EXPECT_EQ(WorkOf(Canonicalize(ast.Store(1, {4}, value).Read())).flops, 400);
}

TEST(OpAstTest, ErrorsNameTheNodeOrStore) {
  const auto error = [](const std::function<void(Ast&)>& build) {
    Ast ast(2);
    ast.Load(0, {4, 3});
    build(ast);
    return ErrorOf([&] { ast.Read(); });
  };
  EXPECT_THAT(error([](Ast& a) { a.Binary(v1::BINARY_OP_MUL, 0, a.Const(2)); }),
              HasSubstr("node 2: its operands have the shapes [4, 3] and []"));
  EXPECT_THAT(error([](Ast& a) { a.Unary(v1::UNARY_OP_EXP, 1); }),
              HasSubstr("node 1: its operand 1 is not an earlier node"));
  EXPECT_THAT(error([](Ast& a) { a.Unary(v1::UNARY_OP_UNSPECIFIED, 0); }),
              HasSubstr("node 1: its op is missing"));
  EXPECT_THAT(error([](Ast& a) { a.Reduce(v1::REDUCE_OP_SUM, 0, 2); }),
              HasSubstr("node 1: its operand has no axis 2"));
  EXPECT_THAT(error([](Ast& a) { a.Broadcast(0, 1, 5); }),
              HasSubstr("node 1: axis 1 has length 3"));
  EXPECT_THAT(error([](Ast& a) { a.Load(2, {1}); }), HasSubstr("node 1: there is no arg 2"));
  EXPECT_THAT(error([](Ast& a) { a.Load(0, {uint64_t{1} << 63, 4}); }),
              HasSubstr("node 1: the layout is over the limit"));
  EXPECT_THAT(error([](Ast& a) { a.Store(1, {3, 4}, 0); }),
              HasSubstr("store 0: node 0 has the shape [4, 3]"));
  EXPECT_THAT(error([](Ast& a) { a.Store(1, {4, 3}, 0, {1, 1}); }),
              HasSubstr("store 0: its layout may write an element twice"));
  EXPECT_THAT(error([](Ast& a) { a.Store(0, {4, 3}, 0, {}, 1); }),
              HasSubstr("would depend on the loop order"));
}

}  // namespace
}  // namespace ugtune::test
