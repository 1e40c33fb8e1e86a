// A plugin of plain f32 loops, as a first draft would be. -DFAULT=NAME gives it one fault.
#include <math.h>
#include <nn_plugin.h>
#include <stdlib.h>

enum { NONE, TAIL, TOO_FAR, NO_STRIDES, NO_EPS, SWAPPED, LACKING, CRASH, HANG, NO_ROWS };

#define KERNEL(name) static NnStatus name(void *context, const NnCall *call, const NnError *error)
#define IN(i) (nn_input(call, i) ? NN_DATA(float, nn_input(call, i)) : NULL)
#define OUT(i) NN_DATA(float, nn_output(call, i))
#define SHAPE(i) (nn_input(call, i)->view.shape)

KERNEL(neg) {
  (void)context;
  if (FAULT == LACKING) return nn_fail(error, NN_UNSUPPORTED, "not written yet");
  if (FAULT == CRASH) abort();
  for (volatile int hung = FAULT == HANG; hung;) continue;
  const int64_t count = nn_count(nn_output(call, 0));
  for (int64_t i = 0; i < count + (FAULT == TOO_FAR); i++) OUT(0)[i] = -IN(0)[i % count];
  return NN_OK;
}

KERNEL(less) {
  (void)context, (void)error;
  const float *a = IN(0), *b = IN(1);
  const int or_equal = (call->op == NN_OP_LE) != (FAULT == SWAPPED);
  for (int64_t i = 0, count = nn_count(nn_output(call, 0)); i < count; i++)
    NN_DATA(uint8_t, nn_output(call, 0))[i] = or_equal ? a[i] <= b[i] : a[i] < b[i];
  return NN_OK;
}

KERNEL(matmul) {
  (void)context, (void)error;
  const int64_t rows = SHAPE(0)[0] * SHAPE(0)[1], m = SHAPE(0)[1], k = SHAPE(0)[2], n = SHAPE(1)[2];
  const float *a = IN(0), *b = IN(1);
  float *y = OUT(0);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < n; column++) {
      float sum = 0;
      for (int64_t i = 0; i < k; i++) sum += a[row * k + i] * b[(row / m * k + i) * n + column];
      y[row * n + column] = sum;
    }
  if (FAULT == TAIL && n > 16 && n % 8 != 0) y[rows * n - 1] *= 1.001f;
  return NN_OK;
}

KERNEL(softmax) {
  (void)context, (void)error;
  const int64_t length = SHAPE(0)[1], inner = SHAPE(0)[2];
  for (int64_t lane = 0; lane < SHAPE(0)[0] * inner; lane++) {
    const int64_t start = lane / inner * length * inner + lane % inner;
    const float *x = IN(0) + start;
    float *y = OUT(0) + start, max = -INFINITY, sum = 0;
    for (int64_t i = 0; i < length; i++) max = fmaxf(max, x[i * inner]);
    for (int64_t i = 0; i < length; i++) sum += y[i * inner] = expf(x[i * inner] - max);
    for (int64_t i = 0; i < length; i++) y[i * inner] /= sum;
  }
  return NN_OK;
}

KERNEL(layer_norm) {
  (void)context, (void)error;
  const float eps = FAULT == NO_EPS ? 1e-5f : (float)((const NnLayerNormParams *)call->params)->eps;
  const float *gamma = IN(1), *beta = IN(2);
  const int64_t width = SHAPE(0)[1];
  for (int64_t row = 0; row < SHAPE(0)[0]; row++) {
    const float *x = IN(0) + row * width;
    float *y = OUT(0) + row * width, sum = 0, squares = 0;
    for (int64_t i = 0; i < width; i++) sum += x[i];
    const float mean = OUT(1)[row] = sum / (float)width;
    for (int64_t i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
    const float rstd = OUT(2)[row] = 1 / sqrtf(squares / (float)width + eps);
    for (int64_t i = 0; i < width; i++)
      y[i] = (x[i] - mean) * rstd * (gamma ? gamma[i] : 1) + (beta ? beta[i] : 0);
  }
  return NN_OK;
}

static const NnRow rows[] = {
    {NN_OP_NEG, NN_DTYPE_F32, FAULT == NO_STRIDES ? NN_ROW_STRIDED : 0, neg},
    {NN_OP_LT, NN_DTYPE_F32, 0, less},
    {NN_OP_LE, NN_DTYPE_F32, 0, less},
    {NN_OP_MATMUL, NN_DTYPE_F32, 0, matmul},
    {NN_OP_SOFTMAX, NN_DTYPE_F32, 0, softmax},
    {NN_OP_LAYER_NORM, NN_DTYPE_F32, 0, layer_norm},
};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static NnPlugin plugin = {NN_PLUGIN("plain", rows)};
  if (FAULT == NO_ROWS) plugin.row_count = 0;
  return &plugin;
}
