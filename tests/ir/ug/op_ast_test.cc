#include <google/protobuf/text_format.h>

#include "base/files.h"
#include "ir/front_end.h"
#include "tests/ir/graph/part_by_part.h"
#include "tests/support/support.h"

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
  // As protobuf text.
  int Node(const std::string& text) {
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, kernel_.add_nodes()));
    return Last();
  }
  int View(int arg, const std::string& op) {
    return Node(fmt::format("layout {{ arg: {} {} }}", arg, op));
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

TEST(OpAstTest, UgsSamplesGiveTheirRecordedResults) {
  const std::filesystem::path folder = SourcePath("../shared/ug-samples");
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "skipped: there is no ../shared/ug-samples";
  for (const auto& [name, ast] : UgSamples()) {
    SCOPED_TRACE(name);
    ExpectRecordedResults(ast.Read(), ReadFile(folder / (name + ".case.json")));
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

TEST(OpAstTest, LayoutOperationsCastsAndScalarsMeanWhatTheNotationSays) {
  Ast ast(2, v1::DTYPE_BF16);
  int x = ast.Node("unary { op: UNARY_OP_CAST dtype: DTYPE_F32 arg: " +
                   std::to_string(ast.Load(0, {4, 6})) + " }");
  x = ast.View(x, "narrow { dim: 1 offset: 1 len: 4 }");
  x = ast.View(ast.Unary(v1::UNARY_OP_SIN, x), "split_dim { dim: 0 outer: 2 inner: 2 }");
  x = ast.View(ast.View(x, "transpose { dim1: 1 dim2: 2 }"), "merge_dims { dim: 0 }");
  x = ast.Binary(v1::BINARY_OP_MOD, ast.Const(3), ast.Unary(v1::UNARY_OP_ID, x));
  x = ast.View(ast.Reduce(v1::REDUCE_OP_MAX, x, 1), "broadcast { shape: [3, 8, 5] }");
  x = ast.Node("unary { op: UNARY_OP_CAST dtype: DTYPE_BF16 arg: " + std::to_string(x) + " }");
  ast.Store(1, {3, 8, 5}, ast.Binary(v1::BINARY_OP_MUL, x, ast.Node("const { bf16: 0.3 }")));
  EXPECT_EQ(Canonicalize(ast.Read()).key,
            Canonicalize(Parse(R"(kernel k(x: bf16[4, 6]) -> (y: bf16[3, 8, 5]) {
    axis a: 3, b: 8, c: 5, r: 2
    y[a, b, c] = bf16(max[r](3.0 % sin(f32(x[b / 4 * 2 + r, b % 4 + 1])))) * bf16(0.3)
  })"))
                .key);
  ExpectSchedulesRight(ast.Read(), RunnableCpuTargets()[0], 0);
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
  EXPECT_THAT(error([](Ast& a) { a.Binary(v1::BINARY_OP_MUL, 0, a.Load(0, {3})); }),
              HasSubstr("node 2: its operands have the shapes [4, 3] and [3]"));
  EXPECT_THAT(error([](Ast& a) { a.View(0, "broadcast { shape: [2, 3] }"); }),
              HasSubstr("node 1: [4, 3] cannot be broadcast to [2, 3]"));
  EXPECT_THAT(error([](Ast& a) { a.View(0, "narrow { dim: 1 offset: 2 len: 2 }"); }),
              HasSubstr("2 elements from 2 do not fit in axis 1"));
  EXPECT_THAT(error([](Ast& a) { a.View(0, "split_dim { outer: 3 inner: 2 }"); }),
              HasSubstr("length 4, which is not 3 x 2"));
  EXPECT_THAT(error([](Ast& a) { a.View(0, "merge_dims { dim: 1 }"); }),
              HasSubstr("has no axis 2"));
  EXPECT_THAT(error([](Ast& a) { a.Store(0, {3, 4}, a.View(0, "transpose { dim2: 1 }")); }),
              HasSubstr("would depend on the loop order"));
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

// Layers of relu(x * w) + x, as ug writes them: a product is a broadcast and a sum.
Kernel Perceptron(int layers) {
  Ast ast(layers + 2);
  int x = ast.Load(0, {12, 12, 1});
  for (int layer = 0; layer < layers; ++layer) {
    const int terms = ast.Binary(v1::BINARY_OP_MUL, ast.Broadcast(x, 2, 12),
                                 ast.Broadcast(ast.Load(layer + 2, {1, 12, 12}), 0, 12));
    const int sums =
        ast.View(ast.Reduce(v1::REDUCE_OP_SUM, terms, 1), "transpose { dim1: 1 dim2: 2 }");
    x = ast.Binary(v1::BINARY_OP_ADD, ast.Binary(v1::BINARY_OP_MAX, sums, ast.Const(0)), x);
  }
  return ast.Store(1, {12, 12, 1}, x).Read();
}

TEST(OpAstTest, GraphsAreCut) {
  for (const auto& [name, ast] : UgSamples()) ExpectCutRight(ast.Read());
  ExpectCutRight(Perceptron(3));
  const Kernel deep = Perceptron(1100);
  ASSERT_TRUE(IsGraph(deep));
  const Graph graph = CutKernel(deep);
  EXPECT_EQ(graph.steps.size(), 1100);
  EXPECT_LE(graph.parts.size(), 3);
}

}  // namespace
}  // namespace ugtune::test
