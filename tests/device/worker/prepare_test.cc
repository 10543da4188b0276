// Which sizes and inputs a worker times on, given a piece's ranges and a caller's samples.
#include <fmt/format.h>

#include "device/worker/worker.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

class PrepareTest : public ::testing::Test {
 protected:
  PrepareTest() {
    task_.set_device("cpu");
    task_.mutable_kernel()->mutable_notation()->set_text(
        "size T = 16 in 1..301\n"
        "kernel k(x: f32[T] in 2..2) -> (y: f32[T]) {\naxis t: T\ny[t] = x[t]\n}");
    v1::Sample& sample = *task_.add_samples();
    sample.set_name("x");
    sample.set_dtype(v1::DTYPE_F32);
    sample.add_shape(3);
    sample.set_data(Bytes<float>({7, 8, 9}));
  }

  void Narrow(int64_t least, int64_t most, int64_t typical) {
    v1::Size& size = *task_.add_sizes();
    size.mutable_range()->set_least(least);
    size.mutable_range()->set_most(most);
    size.set_typical(typical);
  }

  // The artifact overruns `y` unless it is run as expected.
  void ExpectTimedAt(int64_t size, int first_element) {
    worker::Request request;
    v1::Artifact& probe = *request.mutable_compile();
    probe.set_backend(v1::BACKEND_CPU);
    probe.set_target("portable");
    probe.set_source(
        fmt::format("void k(void* const* a) {{ long T = *(long*)a[2]; "
                    "if (T != {} || *(float*)a[0] != {}) ((float*)a[1])[T] = 0; }}",
                    size, first_element));
    v1::Launch& launch = *probe.add_launches();
    launch.set_entry("k");
    launch.add_arguments()->set_buffer(0);
    launch.add_arguments()->set_buffer(1);
    launch.add_arguments()->set_size(0);
    const v1::Artifact compiled = worker_.Call(request, 60).artifact();

    *request.mutable_prepare() = task_;
    worker_.Call(request, 60);
    *request.mutable_time()->mutable_artifact() = compiled;
    const worker::Reply reply = worker_.Call(request, 60);
    EXPECT_EQ(reply.wrong(), "");
    EXPECT_EQ(reply.timings_size(), 1);
  }

  worker::Request::Prepare task_;
  Worker worker_;
};

TEST_F(PrepareTest, SamplesGiveTheSizesAndTheValues) { ExpectTimedAt(3, 7); }

TEST_F(PrepareTest, APieceThatHoldsTheSamplesIsTimedOnThem) {
  Narrow(1, 8, 5);
  ExpectTimedAt(3, 7);
}

TEST_F(PrepareTest, AnotherPieceIsTimedAtItsOwnTypicalSize) {
  Narrow(9, 300, 77);
  ExpectTimedAt(77, 2);
}

}  // namespace
}  // namespace ugtune::test
