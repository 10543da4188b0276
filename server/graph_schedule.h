#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/cut_graph.h"

// The text of a graph's schedule: each part's own, after a line `part KEY`. See docs/graphs.md.
namespace ugtune {

bool IsGraphSchedule(std::string_view text);

// What follows `part`, and then a comment with its name and count.
std::string PartHeading(const v1::Result::Part& part);

// Both have one text for each part, which is empty if it is left out.
std::string JoinGraphSchedule(const CutGraph& graph, const std::vector<std::string>& texts);
// Each line keeps its number, for errors.
std::vector<std::string> SplitGraphSchedule(const CutGraph& graph, std::string_view text,
                                            std::string_view file_name);

}  // namespace ugtune
