#include "device/runtime/tensor_map.h"

#include <google/protobuf/text_format.h>

#include "tests/support/support.h"

namespace ugtune::test {
namespace {

// Of a map over 1 MiB, with these fields.
std::string FlawOfMap(const std::string& fields) {
  alignas(16) static char start = 0;
  v1::Argument::TensorMap map;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(fields, &map)) << fields;
  return TensorMapFlaw(map, {&start, 1 << 20});
}

TEST(TensorMapTest, MapsAtTheLimitsAreSound) {
  for (const char* fields :
       {"element_bytes: 1 extents: 1048576 box: 256",
        "element_bytes: 4 tf32: true offset: 16 extents: 3 box: 8 swizzle_bytes: 32",
        "element_bytes: 2 extents: [512, 1024] strides: 1024 box: [64, 256] swizzle_bytes: 128",
        "element_bytes: 2 extents: [8, 4294967296] strides: 0 box: [8, 1]",
        "element_bytes: 2 extents: [8, 1] strides: 1099511627760 box: [8, 1]",
        "element_bytes: 1 extents: [9,2,2,2,2] strides: [16,32,64,128] box: [16,1,1,1,1]"})
    EXPECT_EQ(FlawOfMap(fields), "") << fields;
}

TEST(TensorMapTest, EachLimitIsEnforced) {
  for (const auto& [fields, flaw] : std::vector<std::pair<std::string, std::string>>{
           {"element_bytes: 1", "its rank is 0"},
           {"element_bytes: 1 extents: [1, 1, 1, 1, 1, 1]", "its rank is 6"},
           {"element_bytes: 1 extents: [16, 2] box: [16, 2]", "differ in rank"},
           {"element_bytes: 1 extents: 16 box: [16, 2]", "differ in rank"},
           {"element_bytes: 8 extents: 16 box: 16", "cannot have 8 bytes"},
           {"element_bytes: 2 tf32: true extents: 16 box: 16", "cannot have 2 bytes"},
           {"element_bytes: 1 extents: 0 box: 16", "an extent is 0"},
           {"element_bytes: 1 extents: [1, 4294967297] strides: 0 box: [16, 1]", "an extent is 4"},
           {"element_bytes: 2 extents: [12, 2] strides: 24 box: [8, 1]", "a stride is 24"},
           {"element_bytes: 2 extents: [8, 1] strides: 1099511627776 box: [8, 1]", "a stride is 1"},
           {"element_bytes: 1 extents: 512 box: 272", "its box is 272"},
           {"element_bytes: 1 extents: [16, 2] strides: 16 box: [16, 0]", "its box is 0"},
           {"element_bytes: 2 extents: 64 box: 12", "24 bytes, which is no multiple"},
           {"element_bytes: 2 extents: 64 box: 8 swizzle_bytes: 16", "cannot swizzle 16"},
           {"element_bytes: 2 extents: 64 box: 64 swizzle_bytes: 64", "more than its swizzle's 64"},
           {"element_bytes: 2 offset: 8 extents: 64 box: 64", "must start at a multiple of 16"},
           {"element_bytes: 1 offset: 16 extents: 1048576 box: 16", "ends at byte 1048592"},
           {"element_bytes: 2 extents: [512, 1025] strides: 1024 box: [8, 1]", "ends at byte"},
           {"element_bytes: 1 extents: [1, 33554433] strides: 549755813888 box: [16, 1]",
            "ends at byte"}})
    EXPECT_THAT(FlawOfMap(fields), ::testing::HasSubstr(flaw)) << fields;
}

}  // namespace
}  // namespace ugtune::test
