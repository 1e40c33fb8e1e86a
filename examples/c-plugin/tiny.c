// A whole backend. The host composes or borrows every operation that it lacks.
//
//   cc -O2 -shared -fPIC $(pkg-config --cflags nn) tiny.c -o libnn_tiny.so
//   nn check ./tiny.toml

#include <nn_plugin.h>

// With no row flags, operands are row-major arrays in host memory that overlap nothing.
static NnStatus relu(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const float *x = NN_DATA(float, nn_input(call, 0));
  float *y = NN_DATA(float, nn_output(call, 0));
  for (int64_t i = 0, count = nn_count(nn_input(call, 0)); i < count; i++)
    y[i] = x[i] < 0 ? 0 : x[i];
  return NN_OK;
}

// [batch, m, k] times [batch, k, n].
static NnStatus matmul(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const int64_t *shape = nn_input(call, 0)->view.shape;
  const int64_t m = shape[1], k = shape[2], n = nn_input(call, 1)->view.shape[2];
  const float *a = NN_DATA(float, nn_input(call, 0)), *b = NN_DATA(float, nn_input(call, 1));
  float *y = NN_DATA(float, nn_output(call, 0));
  for (int64_t row = 0; row < shape[0] * m; row++)
    for (int64_t column = 0; column < n; column++) {
      double sum = 0;
      const float *right = b + row / m * k * n + column;
      for (int64_t i = 0; i < k; i++) sum += (double)a[row * k + i] * right[i * n];
      y[row * n + column] = (float)sum;
    }
  return NN_OK;
}

static const NnRow rows[] = {
    {NN_OP_RELU, NN_DTYPE_F32, 0, relu},
    {NN_OP_MATMUL, NN_DTYPE_F32, 0, matmul},
};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static const NnPlugin plugin = {NN_PLUGIN("tiny", rows)};
  return &plugin;
}
