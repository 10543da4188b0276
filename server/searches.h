#pragma once

#include <string>

#include "server/handlers.h"

// What the searches of kernels and of graphs share, as jobs.
namespace ugtune {

// All but its work.
JobSpec SearchSpec(const Call& call, const v1::TuneRequest& request, const Placement& place,
                   const std::string& name, const std::string& key);

template <typename Response>
JobQueue::Follower FollowerOf(const Call& call, const Stream<Response>& send) {
  return {call.cancelled, [&send](const v1::Progress& progress) {
            Response response;
            *response.mutable_progress() = progress;
            send(response);
          }};
}

}  // namespace ugtune
