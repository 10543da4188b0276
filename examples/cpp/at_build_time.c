#include <stdio.h>

#include "softmax.h"

static float x[64 * 256], y[64 * 256];

int main(void) {
  softmax(x, 1.0f, y);
  printf("y[0] = 1 / %g\n", 1 / y[0]);
}
