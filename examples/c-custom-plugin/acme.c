// A backend with an operation that nn does not define.
//
//   cc -O2 -shared -fPIC $(pkg-config --cflags nn) acme.c -lm -o libnn_acme.so
//   nn manifest libnn_acme.so --cases acme.jsonl > acme.toml
//   nn check ./acme.toml

#define NN_PLUGIN_MINOR 2
#include <math.h>
#include <nn_plugin.h>
#include <string.h>

// The struct has a field for each declared parameter, in the same order.
static const NnCustomParam params[] = {{"p", NN_PARAM_REAL, "2"}};
typedef struct { NnCustomHeader header; double p; } Params;

// The host has checked that a and b are there, and that a is f32. The rest is up to us.
static NnStatus infer(const NnCall *call, NnView *outputs, const NnError *error) {
  const NnView a = nn_input(call, 0)->view, b = nn_input(call, 1)->view;
  const double p = ((const Params *)call->params)->p;
  if (a.rank != 2 || b.rank != 2 || a.shape[1] != b.shape[1] || a.dtype != b.dtype)
    return nn_fail(error, NN_INVALID, "a and b must be [m, width] and [n, width], of one dtype");
  if (!(p >= 1 && p <= 6)) return nn_fail(error, NN_INVALID, "p must be from 1 to 6");
  outputs[0] = (NnView){.dtype = a.dtype, .rank = 2, .shape = {a.shape[0], b.shape[0]}};
  return NN_OK;
}

// With no flags, the host takes care of strides, factors and overlap.
static NnStatus distances(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const int64_t *shape = nn_output(call, 0)->view.shape, width = nn_input(call, 0)->view.shape[1];
  const float *a = NN_DATA(float, nn_input(call, 0)), *b = NN_DATA(float, nn_input(call, 1));
  const double p = ((const Params *)call->params)->p;
  float *y = NN_DATA(float, nn_output(call, 0));
  for (int64_t i = 0; i < shape[0]; i++)
    for (int64_t j = 0; j < shape[1]; j++) {
      double sum = 0;
      for (int64_t k = 0; k < width; k++)
        sum += pow(fabs((double)a[i * width + k] - b[j * width + k]), p);
      y[i * shape[1] + j] = (float)pow(sum, 1 / p);
    }
  return NN_OK;
}

static const NnCustomOp ops[] = {{
    .name = "acme.distances",
    .description = "The p-norm of each row of a less each row of b",
    .inputs = "a, b", .outputs = "y", NN_CUSTOM_PARAMS(params),
    .dtypes = NN_DTYPE_BIT(NN_DTYPE_F32), .infer = infer, .kernel = distances,
}};

static const void *extension(const char *name) {
  static const NnCustomOps custom = NN_CUSTOM_OPS(ops);
  return strcmp(name, NN_EXTENSION_CUSTOM) == 0 ? &custom : NULL;
}

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static const NnPlugin plugin = {NN_PLUGIN_WITHOUT_ROWS("acme"), .extension = extension};
  return &plugin;
}
