// Each pass alone, on a routine of a few statements.
#include "codegen/passes/passes.h"

#include <regex>

#include "tests/support/support.h"
#include "tests/support/verify.h"

namespace ugtune::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class PassTest : public ::testing::Test {
 protected:
  PassTest() {
    routine_.threads = 32;
    routine_.block = routine_.NewVar("block", 1);
    routine_.thread = thread_ = routine_.NewVar("t", 32);
  }

  void OnCpu() {
    target_ = Target::Named("avx2");
    routine_.thread = nullptr;
  }

  int NewBuffer(const std::string& name, Space space, DType type = DType::kF32) {
    return routine_.NewBuffer({name, type, space, 4096});
  }
  Expr Load(int buffer, Expr index, Expr mask = nullptr) {
    return b_.Load(buffer, routine_.buffers[buffer].type, index, mask == nullptr ? true_ : mask);
  }
  Assign Move(int to, int from, Expr index) { return {{{to, index, Load(from, index), true_}}}; }
  For Loop(Expr var, Block body) {
    return {var, b_.Int(0), b_.Int(var->extent()), false, std::move(body)};
  }
  Copy CopyOf(int64_t elements, int width, bool in_pipeline = false) {
    const Expr e = routine_.NewVar("e", elements);
    return {Move(tile_, x_, e).writes[0], {{e, Copy::Run::kInTile}}, width, in_pipeline};
  }

  // The text of the result, without its declarations, and without the numbers in names.
  std::string Run(Block (*pass)(Routine&, const Target&), Block body) {
    routine_.body = std::move(body);
    routine_.body = pass(routine_, target_);
    return std::regex_replace(PrintLoops(routine_),
                              std::regex(R"(launch .*\n|  (local|registers) .*\n|_b?\d+)"), "");
  }

  // The first word of each line of that, which for an assignment is its buffer.
  std::vector<std::string> Outline(Block (*pass)(Routine&, const Target&), Block body) {
    const std::string text = Run(pass, std::move(body));
    const std::regex first_word(R"(^ *([a-z]+))", std::regex::multiline);
    return {std::sregex_token_iterator(text.begin(), text.end(), first_word, 1), {}};
  }

  Target target_ = Target::Named("sm_90");
  Routine routine_;
  Builder& b_ = *routine_.builder;
  Expr true_ = b_.Bool(true);
  Expr thread_ = nullptr;
  int x_ = NewBuffer("x", Space::kParam);
  int y_ = NewBuffer("y", Space::kParam);
  int tile_ = NewBuffer("tile", Space::kLocal);
  int acc_ = NewBuffer("acc", Space::kRegister);
};

TEST_F(PassTest, CopiesGiveNeighbouringThreadsNeighbouringChunks) {
  EXPECT_EQ(Run(LowerCopies, {CopyOf(256, 4)}),
            "  unroll pass < 2, unroll element < 4:\n"
            "    tile[(t * 4 + pass * 128 + element)] = x[(t * 4 + pass * 128 + element)]\n");
}

TEST_F(PassTest, CopiesMaskTheThreadsThatAreLeftOver) {
  EXPECT_EQ(Run(LowerCopies, {CopyOf(20, 1)}), "  tile[t] = x[t if (t < 20)] if (t < 20)\n");
}

TEST_F(PassTest, CopiesAreAsynchronousOnlyInAPipelineOnATargetThatHasThem) {
  EXPECT_EQ(Run(LowerCopies, {CopyOf(128, 4, true)}), "  tile[(t * 4)] <- x[(t * 4)].x4\n");
  EXPECT_THAT(Run(LowerCopies, {CopyOf(128, 4)}), Not(HasSubstr("<-")));
  target_ = Target::Named("sm_75");
  EXPECT_THAT(Run(LowerCopies, {CopyOf(128, 4, true)}), Not(HasSubstr("<-")));
}

TEST_F(PassTest, CopiesOnACpuRunVectorsAlongTheTile) {
  OnCpu();
  EXPECT_THAT(Run(LowerCopies, {CopyOf(64, 8)}),
              HasSubstr("for copy in 0..8:\n    vector element < 8:"));
}

class AtomsTest : public PassTest {
 protected:
  // On two tiles of f16, 16 deep.
  Mma Product(bool by_rows) {
    const int tile = NewBuffer("half", Space::kLocal, DType::kF16);
    const auto factor = [&](Expr side) {
      return Mma::Factor{Load(tile, b_.Add(b_.Mul(side, 16), depth_)), side,
                         by_rows ? depth_ : nullptr};
    };
    const std::vector<Expr> slots = {routine_.NewVar("high", 2), routine_.NewVar("low", 2)};
    return {&*std::ranges::find(Atoms(), "m16n8k16", &Atom::shape),
            factor(row_),
            factor(routine_.NewVar("column", 8)),
            depth_,
            true_,
            Load(acc_, b_.Add(b_.Mul(slots[0], 2), slots[1])),
            slots};
  }

  Expr row_ = routine_.NewVar("row", 16);
  Expr depth_ = routine_.NewVar("depth", 16);
};

TEST_F(AtomsTest, LoadWholeMatricesOnlyFromAlignedRows) {
  EXPECT_THAT(
      Run(LowerAtoms, {Product(true)}),
      AllOf(HasSubstr("load_matrix.x4"), HasSubstr("load_matrix.x2"), Not(HasSubstr("half["))));
  EXPECT_THAT(
      Run(LowerAtoms, {Product(false)}),
      AllOf(HasSubstr("matrix_product"), HasSubstr("half["), Not(HasSubstr("load_matrix"))));
}

TEST_F(AtomsTest, MaskOnlyTheStepsThatAMaskCutsAndSkipThoseBeyondIt) {
  const Expr step = routine_.NewVar("step", 8);
  Mma mma = Product(true);
  // Depth 16 * step + depth counts for the rows from 32 on.
  mma.counts = b_.Apply(Op::kLe, {b_.Add(b_.Mul(step, 16), depth_), b_.Add(row_, 32)});
  Run(LowerAtoms, {Loop(step, {mma})});
  const If& whole = *routine_.body[0].As<For>()->body[0].As<If>();
  EXPECT_EQ(whole.test, b_.Less(step, 2));
  EXPECT_NE(whole.then[0].As<Assign>(), nullptr);
  const If& cut = *whole.otherwise[0].As<If>();
  EXPECT_EQ(cut.test, b_.Less(step, 3));
  EXPECT_TRUE(cut.otherwise.empty());
}

TEST_F(PassTest, AnAsynchronousPipelineStartsEarlyAndWaitsForAllButItsLatestGroups) {
  const Expr k = routine_.NewVar("k", 10);
  Assign copy = Move(tile_, x_, k);
  copy.writes[0].kind = Write::Kind::kCopy;
  EXPECT_EQ(Run(LowerPipelines, {Loop(k, {Pipeline{3, {copy}, {Move(acc_, tile_, k)}}})}),
            R"(  tile[0] <- x[0]
  commit copies
  tile[1] <- x[1]
  commit copies
  for k in 0..10:
    wait for all copies but 1 groups
    barrier
    if (k < 8):
      tile[(k + 2)] <- x[(k + 2)]
    commit copies
    acc[k] = tile[k]
)");
}

TEST_F(PassTest, AnyOtherPipelineHoldsItsLoadsInRegistersAcrossTheBody) {
  const Expr k = routine_.NewVar("k", 10);
  EXPECT_THAT(Outline(LowerPipelines,
                      {Loop(k, {Pipeline{2, {Move(tile_, x_, k)}, {Move(acc_, tile_, k)}}})}),
              ElementsAre("next", "tile", "for", "barrier", "if", "next", "acc", "if", "tile"));
}

TEST_F(PassTest, APipelineStartsAsEarlyAsItsSourceIsThere) {
  const Expr k = routine_.NewVar("k", 10);
  const For loop = Loop(k, {Pipeline{2, {Move(tile_, y_, k)}, {}}});
  std::vector<std::string> lines =
      Outline(LowerPipelines, {Move(y_, x_, thread_), Move(acc_, x_, b_.Int(0)), loop});
  lines.resize(5);
  EXPECT_THAT(lines, ElementsAre("y", "next", "tile", "acc", "for"));
}

TEST_F(PassTest, ACascadeThatEndsItsLoopCutsItIntoBlocks) {
  const Expr k = routine_.NewVar("k", 1000);
  const Every flush = {256, {Move(y_, acc_, b_.Int(0))}};
  EXPECT_EQ(Run(LowerCascades, {Loop(k, {Move(acc_, x_, k), flush})}), R"(  for sum in 0..4:
    for k in (sum * 256)..min((sum * 256 + 256), 1000):
      acc[k] = x[k]
    y[0] = acc[0]
)");
  EXPECT_THAT(Run(LowerCascades, {Loop(k, {flush, Move(acc_, x_, k)})}),
              HasSubstr("if ((k % 256) == 255):"));
}

TEST_F(PassTest, ABarrierPartsAWriteFromLaterReadsAndNothingElse) {
  const int other = NewBuffer("other", Space::kLocal);
  EXPECT_THAT(Outline(PlaceBarriers, {Move(tile_, x_, thread_), Move(other, x_, thread_),
                                      Move(acc_, tile_, thread_), Move(y_, other, thread_)}),
              ElementsAre("tile", "other", "barrier", "acc", "y"));
}

TEST_F(PassTest, ALoopThatRefillsATileWaitsForItsReaders) {
  const Expr k = routine_.NewVar("k", 10);
  EXPECT_THAT(Outline(PlaceBarriers, {Loop(k, {Move(tile_, x_, k), Move(acc_, tile_, k)})}),
              ElementsAre("for", "barrier", "tile", "barrier", "acc"));
}

TEST_F(PassTest, ATileThatALoopOnlyReadsIsReadyBeforeItEvenIfTheLoopHasABarrier) {
  const Expr k = routine_.NewVar("k", 10);
  EXPECT_THAT(Outline(PlaceBarriers,
                      {Move(tile_, x_, thread_), Loop(k, {Barrier{}, Move(acc_, tile_, k)})}),
              ElementsAre("tile", "barrier", "for", "barrier", "acc"));
}

TEST_F(PassTest, AnUpdateInPlaceWaitsOnlyForOtherStatementsThatReadIt) {
  const Expr k = routine_.NewVar("k", 10);
  const For update = Loop(k, {Move(x_, x_, k)});
  EXPECT_THAT(Outline(PlaceBarriers, {update}), ElementsAre("for", "x"));
  EXPECT_THAT(Outline(PlaceBarriers, {Move(acc_, x_, thread_), update}),
              ElementsAre("acc", "barrier", "for", "x"));
}

TEST_F(PassTest, OrderStartsTheLongerEndOfAGridThatWaitsForMultiprocessors) {
  const auto blocks_of = [&](int64_t blocks, int64_t first_steps, int64_t change) {
    routine_.block = routine_.NewVar("block", routine_.blocks = blocks);
    For loop = Loop(routine_.NewVar("j", 1000), {Move(acc_, x_, routine_.block)});
    loop.end = b_.Add(b_.Mul(routine_.block, change), first_steps);
    return Run(OrderBlocks, {loop});
  };
  EXPECT_THAT(blocks_of(200, 1, 1), HasSubstr("x[(block * -1 + 199)]"));
  EXPECT_THAT(blocks_of(200, 200, -1), HasSubstr("x[block]"));
  EXPECT_THAT(blocks_of(200, 9, 0), HasSubstr("x[block]"));
  EXPECT_THAT(blocks_of(100, 1, 1), HasSubstr("x[block]"));
}

TEST_F(PassTest, LanesTradeHalfSectorsOnlyWhereAllOfThemStore) {
  const int halves = NewBuffer("halves", Space::kParam, DType::kF16);
  const auto runs = [&](int64_t start, int64_t distance, Expr mask) {
    const Expr index = b_.Add(b_.Mul(b_.Div(thread_, 4), 64), b_.Mul(b_.Mod(thread_, 4), 2));
    const Expr pair = b_.Splat(b_.Cast(DType::kF16, Load(acc_, b_.Int(0))), 2);
    return Assign{{{halves, b_.Add(index, start), pair, mask},
                   {halves, b_.Add(index, start + distance), pair, mask}}};
  };
  const Expr some = b_.Less(thread_, 5);
  EXPECT_THAT(Outline(FillSectors, {runs(0, 8, true_)}), ::testing::Contains("halves").Times(1));
  for (const Stmt& kept : Block{runs(2, 8, true_), runs(0, 16, true_), runs(0, 8, some),
                                If{some, {runs(0, 8, true_)}, {}}})
    EXPECT_THAT(Outline(FillSectors, {kept}), ::testing::Contains("halves").Times(2));
}

TEST_F(PassTest, PersistentBlocksTakeTilesInTurn) {
  routine_.block = routine_.NewVar("block", routine_.blocks = 10);
  routine_.started = 4;
  EXPECT_EQ(Run(Persist, {Move(acc_, x_, routine_.block)}),
            "  for turn in 0..((block * -1 + 13) / 4):\n"
            "    acc[min((block + turn * 4), 9)] = x[min((block + turn * 4), 9)]\n");
  EXPECT_EQ(routine_.blocks, 4);
}

class RingsTest : public PassTest {
 protected:
  RingsTest() {
    routine_.thread = routine_.NewVar("t", routine_.threads = 256);
    routine_.maps[map_] = {{DType::kF32, 0, {{4096, 1, 32}}}, x_};
  }

  For LoopOver(const Stmt& step) {
    const Expr slot = routine_.NewVar("slot", 3);
    const int barriers = NewBuffer("barriers", Space::kLocal, DType::kI64);
    return Loop(k_, {Ring{3, slot, barriers, {{map_, {k_}, tile_, b_.Mul(slot, 32)}}, {step}}});
  }
  Products Product(int pending) {
    const Intrinsic::Operand sum = RegisterOf(acc_, b_.Int(0));
    return {{Intrinsic{"product", {}, {sum}, {tile_}, {acc_}}}, {sum}, pending};
  }
  // The names of the calls, from the first of this name on.
  std::string Intrinsics(Block (*pass)(Routine&, const Target&), Block body,
                         const std::string& first) {
    Run(pass, std::move(body));
    const std::string names =
        fmt::format("{}", fmt::join(Map(All<Intrinsic>(routine_.body), &Intrinsic::name), " "));
    return std::regex_replace(names.substr(names.find(first)), std::regex("mbarrier_| sync_warp"),
                              "");
  }

  int map_ = NewBuffer("map", Space::kTensorMap);
  Expr k_ = routine_.NewVar("k", 10);
};

TEST_F(RingsTest, TheFirstThreadFillsAheadAndLoadsAreFencedBeforeTheRelease) {
  EXPECT_EQ(Intrinsics(LowerRings, {LoopOver(Move(acc_, tile_, b_.Int(0)))}, "mbarrier_wait"),
            "wait expect tensor_copy wait expect tensor_copy wait proxy_fence arrive");
}

TEST_F(RingsTest, ProductsThatRunOnReleaseTheSlotBeforeTheirOwn) {
  EXPECT_EQ(Intrinsics(LowerRings, {LoopOver(Product(1))}, "product"),
            "product arrive wait expect tensor_copy arrive");
}

TEST_F(RingsTest, AProducerGivesUpItsRegistersAndJoinsNoLaterBarrier) {
  routine_.has_producer = true;
  EXPECT_EQ(Intrinsics(LowerRings, {LoopOver(Product(0)), Barrier{}}, "grow"),
            "grow_registers wait product arrive shrink_registers wait expect tensor_copy");
  EXPECT_THAT(PrintLoops(routine_),
              AllOf(HasSubstr("384 threads"), HasSubstr("grow_registers<240>"),
                    HasSubstr("shrink_registers<24>")));
  EXPECT_THAT(Map(All<Barrier>(routine_.body), &Barrier::threads), ElementsAre(0, 256));
}

TEST_F(RingsTest, WaitsEndALoopOfProductsAndFenceTheStoresThatThoseRead) {
  EXPECT_EQ(Intrinsics(PlaceWaits, {Barrier{}, Loop(k_, {Product(1)})}, ""),
            "hold wgmma_fence product wgmma_commit wgmma_wait wgmma_wait hold");
  EXPECT_EQ(Intrinsics(PlaceWaits, {Move(tile_, x_, thread_), Barrier{}, Product(0)}, ""),
            "proxy_fence hold wgmma_fence product wgmma_commit wgmma_wait hold");
}

TEST_F(RingsTest, AProductSetsSumsThatWereJustZeroed) {
  const Assign zero = {{{acc_, b_.Int(0), b_.Real(0, DType::kF32), true_}}};
  EXPECT_THAT(Intrinsics(PlaceWaits, {zero, Product(0), Product(0)}, "product"),
              ::testing::MatchesRegex("product_anew .* product .*"));
  EXPECT_TRUE(All<Assign>(routine_.body).at(0)->writes.empty());
  for (const Block& block :
       {Block{zero, Loop(k_, {Product(1)})}, Block{zero, Move(y_, acc_, b_.Int(0)), Product(0)},
        Block{zero, Move(acc_, x_, b_.Int(0)), Product(0)}})
    EXPECT_THAT(Intrinsics(PlaceWaits, block, ""), Not(HasSubstr("anew")));
}

TEST_F(PassTest, AllocateLaysLocalBuffersEndToEndOnWholeLines) {
  const int odd = routine_.NewBuffer({"odd", DType::kU8, Space::kLocal, 65});
  const int last = routine_.NewBuffer({"last", DType::kF64, Space::kLocal, 1});
  Run(Allocate, {});
  EXPECT_EQ(routine_.buffers[odd].offset, 4 * 4096);
  EXPECT_EQ(routine_.buffers[last].offset, 4 * 4096 + 128);
  EXPECT_EQ(routine_.local_bytes, 4 * 4096 + 192);
}

TEST_F(PassTest, EdgesLeaveGuardsToTheLastStep) {
  const Expr k = routine_.NewVar("k", 10);
  const Expr u = routine_.NewVar("u", 4);
  const Expr index = b_.Add(b_.Mul(k, 4), u);
  Assign step = {.writes = Move(y_, x_, index).writes, .unrolled = {u}, .splits_edges = true};
  step.writes[0].mask = b_.Less(index, 38);
  EXPECT_THAT(
      Run(SplitEdges, {Loop(k, {step})}),
      AllOf(HasSubstr(
                "for k in 0..9:\n      unroll u < 4:\n        y[(k * 4 + u)] = x[(k * 4 + u)]\n"),
            HasSubstr("y[(u + 36)] = x[(u + 36)] if (u < 2)")));
}

TEST_F(PassTest, UnrollDropsTheWritesWhoseMaskFolds) {
  const Expr u = routine_.NewVar("u", 4);
  Assign tile = {.writes = Move(y_, x_, u).writes, .unrolled = {u}};
  tile.writes[0].mask = b_.Less(u, 2);
  EXPECT_EQ(Run(Unroll, {tile}), "  y[0] = x[0]\n  y[1] = x[1]\n");
}

TEST_F(PassTest, VectorizeJoinsAGpusNeighboursOnlyWhereTheyAreAligned) {
  const auto four_from = [&](Expr first) {
    Assign assign;
    for (int i = 0; i < 4; ++i) Append(assign.writes, Move(y_, x_, b_.Add(first, i)).writes);
    return assign;
  };
  EXPECT_THAT(Run(Vectorize, {four_from(b_.Mul(thread_, 4))}), HasSubstr("x[(t * 4)].x4"));
  EXPECT_THAT(Run(Vectorize, {four_from(b_.Mul(thread_, 5))}), Not(HasSubstr(".x")));
}

TEST_F(PassTest, VectorizeShufflesACpusSmallStrides) {
  OnCpu();
  const Expr lane = routine_.NewVar("lane", 8);
  const Assign assign = {.writes = {{y_, lane, Load(x_, b_.Mul(lane, 2)), true_}}, .lane = lane};
  EXPECT_THAT(Run(Vectorize, {assign}),
              HasSubstr("y[0] = shuffle.x8(x[0].x8, x[7].x8, 0, 2, 4, 6, 9,"));
}

TEST_F(PassTest, LegalizeGuardsADivisorOnlyIfItMayBeZero) {
  const int n = NewBuffer("n", Space::kParam, DType::kI32);
  const Expr data = Load(n, thread_);
  const auto over = [&](Expr divisor) {
    return Assign{{{n, thread_, b_.Apply(Op::kDiv, {data, divisor}), true_}}};
  };
  EXPECT_THAT(Run(Legalize, {over(Load(n, b_.Int(0)))}), HasSubstr("(n[0] == 0)"));
  EXPECT_EQ(Run(Legalize, {over(b_.Int(3, DType::kI32))}), "  n[t] = (n[t] / 3)\n");
}

TEST_F(PassTest, NumberingHoistsALoadUnlessTheLoopWritesItsBuffer) {
  const Expr k = routine_.NewVar("k", 10);
  const auto filling = [&](int buffer) {
    return Loop(k, {Assign{{{buffer, k, Load(x_, thread_), true_}}}});
  };
  EXPECT_THAT(Run(NumberValues, {filling(y_)}), HasSubstr("x[t]\n  for k"));
  EXPECT_THAT(Run(NumberValues, {filling(x_)}), HasSubstr("for k in 0..10:\n    %0 = x[t]"));
}

TEST_F(PassTest, TheVerifierNamesWhatAPassLeftOrBroke) {
  const Expr k = routine_.NewVar("k", 10);
  const int half = NewBuffer("half", Space::kParam, DType::kF16);
  for (const auto& [pass, stmt, fault] : std::vector<std::tuple<std::string, Stmt, std::string>>{
           {"build", Move(y_, x_, k), "a variable is not bound"},
           {"build", Move(half, x_, thread_), "a buffer of another type"},
           {"copies", CopyOf(32, 1), "a copy is left"},
           {"barriers", If{b_.Less(thread_, 3), {Barrier{}}, {}}, "not every thread reaches"},
           {"allocate", Move(y_, x_, thread_), "outside the local memory"},
           {"vectorize", Move(acc_, x_, thread_), "not constant"}}) {
    routine_.body = {stmt};
    const auto verify = [&, name = pass] { Verify(name, routine_); };
    EXPECT_THAT(verify, ::testing::ThrowsMessage<Error>(AllOf(HasSubstr(pass), HasSubstr(fault))));
  }
}

}  // namespace
}  // namespace ugtune::test
