#include "ir/front_end.h"
#include "ir/gradient/gradient.h"
#include "server/handlers.h"

namespace ugtune {

v1::DifferentiateResponse Differentiate(const Call& /*call*/,
                                        const v1::DifferentiateRequest& request) {
  const Gradient gradient = Differentiate(
      ReadKernel(request.kernel()), {.wanted = {request.wanted().begin(), request.wanted().end()},
                                     .given = {request.given().begin(), request.given().end()},
                                     .save = request.save()});
  v1::DifferentiateResponse response;
  response.set_backward(PrintKernel(gradient.backward));
  if (gradient.forward) response.set_forward(PrintKernel(*gradient.forward));
  response.mutable_saved()->Add(gradient.saved.begin(), gradient.saved.end());
  response.mutable_gradients()->insert(gradient.gradients.begin(), gradient.gradients.end());
  return response;
}

}  // namespace ugtune
