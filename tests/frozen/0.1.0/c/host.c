// A host built against the frozen header. It checks each result on the backend "frozen", and
// prints whether the plugin's own kernel computed it.

#include "../c/check.h"

static NnBackend *backend;

static void report(const char *call) {
  static uint64_t before;
  uint64_t now;
  OK(nn_counter(backend, "fallbacks", &now));
  printf("%s: %s\n", call, now == before ? "own" : "fallback");
  before = now;
}

static NnTensor *scalar(float value) {
  NnTensor **tensor = keep();
  OK(nn_tensor_new(backend, NN_DTYPE_F32, NULL, 0, &value, sizeof value, tensor));
  return *tensor;
}

static float value_of(const NnTensor *tensor) {
  float value;
  OK(nn_tensor_read(tensor, &value, sizeof value));
  return value;
}

int main(void) {
  OK(nn_open("frozen", &backend));
  NnTensor *p = scalar(0), *g = scalar(-2), *m = scalar(0), *v = scalar(0);
  OK(nn_neg_into(scalar(8), p, 0));
  CHECK(value_of(p) == -8);
  report("neg");
  OK(nn_abs_into(p, p, 0));
  CHECK(value_of(p) == 8);
  report("abs");

  // A host from a later version has longer options, whose new fields count only where they are set.
  struct {
    NnAdamOptions known;
    uint64_t later[64];
  } options = {NN_ADAM_DEFAULTS, {0}};
  options.known.beta1 = 0, options.known.beta2 = 1, options.known.eps = 1;
  OK(nn_adam_update(p, g, m, v, 1, &options.known));
  CHECK(value_of(p) == 10);
  report("adam");
  options.known.struct_size = sizeof options, options.known.l2 = 0.5;
  OK(nn_adam_update(p, g, m, v, 1, &options.known));
  CHECK(value_of(p) == 7);
  report("adam with l2");
  options.later[63] = 1;
  FAILS(UNSUPPORTED, "later version", nn_adam_update(p, g, m, v, 1, &options.known));

  // The library writes no more of a struct than the host has, and zeroes what it does not know.
  int64_t info[128];
  memset(info, -1, sizeof info);
  OK(nn_tensor_info(p, (NnTensorInfo *)info, 16));
  CHECK(info[0] == NN_DTYPE_F32 && info[1] == 0 && info[2] == -1);
  OK(nn_tensor_info(p, (NnTensorInfo *)info, sizeof info));
  CHECK(info[2] == 1 && info[127] == 0);
  return 0;
}
