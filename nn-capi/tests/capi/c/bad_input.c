// Wrong arguments get a result and a message, and leave tensors as they were.

#include "check.h"

static NnBackend *backend;
static NnTensor *x, *y;

static void null_pointers(void) {
  float data[4];
  y = x;
  FAILS(INVALID, "x is NULL", nn_relu(NULL, &y));
  CHECK(y == NULL);
  FAILS(INVALID, "y is NULL", nn_relu(x, NULL));
  FAILS(INVALID, "y is NULL", nn_relu_into(x, NULL, 0));
  FAILS(INVALID, "b is missing", nn_matmul(x, NULL, &y));
  FAILS(INVALID, "input 1", nn_cat(TENSORS(x, NULL), 0, &y));
  FAILS(INVALID, "shape is NULL", nn_zeros(backend, NULL, 2, NN_DTYPE_F32, &y));
  FAILS(INVALID, "kernel is NULL", nn_max_pool2d(x, NULL, NULL, NULL, &y));
  FAILS(INVALID, "data is NULL", nn_tensor_new(backend, NN_DTYPE_F32, INTS(4), NULL, 16, &y));
  FAILS(INVALID, "data is NULL", nn_tensor_read(x, NULL, sizeof data));
  FAILS(INVALID, "info is NULL", nn_tensor_info(x, NULL, sizeof(NnTensorInfo)));
  FAILS(INVALID, "NULL", nn_open("cpu", NULL));
  FAILS(INVALID, "code is NULL", nn_pointwise(NULL, TENSORS(x), NULL, NULL, 0, &y, 1));
  FAILS(INVALID, "an input is NULL", nn_pointwise("y0 = 1;", TENSORS(NULL), NULL, NULL, 0, &y, 1));
  FAILS(INVALID, "a parameter is NULL", nn_call(NULL, "relu", TENSORS(x), TEXTS(NULL), &y, 1));
  FAILS(INVALID, "dx", nn_linear_backward(x, NULL, x, &y, NULL, NULL));
}

static void wrong_lengths(void) {
  float data[5] = {0};
  int64_t shape[] = {2, 2};
  NnTensorInfo info;
  FAILS(INVALID, "16 bytes, not 20", nn_tensor_read(x, data, sizeof data));
  FAILS(INVALID, "16 bytes, not 4", nn_tensor_write(x, data, 4));
  FAILS(INVALID, "bytes", nn_tensor_new(backend, NN_DTYPE_F32, shape, 2, data, (size_t)-1, &y));
  FAILS(INVALID, "limit is 8", nn_zeros(backend, shape, 9, NN_DTYPE_F32, &y));
  FAILS(INVALID, "limit is 8", nn_sum(x, shape, (size_t)-1, 0, &y));
  FAILS(INVALID, "limit", nn_cat((const NnTensor *[]){x}, (size_t)-1, 0, &y));
  FAILS(INVALID, "limit", nn_pointwise("y0 = 1;", TENSORS(x), NULL, NULL, 0, &y, (size_t)-1));
  FAILS(INVALID, "negative", nn_tensor_new(backend, NN_DTYPE_F32, INTS(-2, -2), data, 16, &y));
  FAILS(SHAPE, "", nn_zeros(backend, INTS(INT64_MAX, INT64_MAX), NN_DTYPE_F32, &y));
  FAILS(OUT_OF_MEMORY, "", nn_zeros(backend, INTS(INT64_C(1) << 50), NN_DTYPE_F32, &y));
  FAILS(SHAPE, "", nn_as_strided(x, shape, INTS(2, 1), 1, &y));
  FAILS(INVALID, "info_size", nn_tensor_info(x, &info, 0));
  FAILS(INVALID, "sets y0 to y1", nn_pointwise("y0 = y1 = 1;", TENSORS(x), NULL, NULL, 0, &y, 1));
  FAILS(INVALID, "1 outputs, not 2",
        nn_call(NULL, "relu", TENSORS(x), NULL, 0, (NnTensor *[2]){0}, 2));

  NnAttentionOptions options = {0};
  FAILS(INVALID, "DEFAULTS", nn_attention(x, x, x, NULL, &options, &y, NULL));
  options.struct_size = 16;
  FAILS(INVALID, "DEFAULTS", nn_attention(x, x, x, NULL, &options, &y, NULL));
  options.struct_size = (size_t)-8;
  FAILS(INVALID, "DEFAULTS", nn_attention(x, x, x, NULL, &options, &y, NULL));
}

static void unknown_values(void) {
  int32_t answer;
  uint64_t count;
  NnBackend *other;
  NnRandomOptions options = NN_RANDOM_DEFAULTS;
  options.distribution = 99;
  FAILS(INVALID, "one of uniform", nn_random_into(1, &options, x, 0));
  FAILS(INVALID, "NN_DTYPE_", nn_zeros(backend, NULL, 0, 0, &y));
  FAILS(INVALID, "one of f32", nn_cast(x, -1, &y));
  FAILS(INVALID, "one of identity", nn_linear(x, x, NULL, NULL, 99, &y, NULL));
  FAILS(INVALID, "NN_DTYPE_",
        nn_pointwise("y0 = w0;", TENSORS(x), (double[]){1}, LIST(int32_t, 99), &y, 1));
  FAILS(INVALID, "NN_LOG_", nn_set_log(NULL, NULL, 5));
  FAILS(INVALID, "no operation", nn_has_kernel(backend, "frobnicate", NN_DTYPE_F32, &answer));
  FAILS(INVALID, "no counter", nn_counter(backend, "kernels.frobnicate", &count));
  FAILS(NOT_FOUND, "cpu", nn_open("cpuu", &other));
  FAILS(INVALID, "name=value", nn_open_with(NULL, "cpu", TEXTS("threads"), &other));
  FAILS(INVALID, "strict", nn_open_with(NULL, "cpu", TEXTS("strict=maybe"), &other));
  CHECK(other == NULL);

  FAILS(INVALID, "no parameter \"axes\"",
        nn_call(NULL, "softmax", TENSORS(x), TEXTS("axes=1"), &y, 1));
  FAILS(INVALID, "axis is missing", nn_call(NULL, "softmax", TENSORS(x), NULL, 0, &y, 1));
  FAILS(INVALID, "an integer", nn_call(NULL, "softmax", TENSORS(x), TEXTS("axis=last"), &y, 1));
  FAILS(INVALID, "skip", nn_call(NULL, "relu", TENSORS(x), TEXTS("skip=dx"), &y, 1));
  FAILS(INVALID, "both", nn_call(NULL, "add", TENSORS(x, x), TEXTS("b=1"), &y, 1));
  FAILS(INVALID, "2 values", nn_call(NULL, "relu", TENSORS(x), TEXTS("factor=1,2"), &x, 1));
}

static void text_that_is_not_utf8(void) {
  NnBackend *other;
  FAILS(INVALID, "UTF-8", nn_open("cp\xff", &other));
  FAILS(INVALID, "UTF-8", nn_open_with(NULL, "cpu", TEXTS("a=\xc3"), &other));
  FAILS(INVALID, "UTF-8", nn_call(NULL, "\x80", TENSORS(x), NULL, 0, &y, 1));
  FAILS(INVALID, "UTF-8", nn_call(NULL, "softmax", TENSORS(x), TEXTS("axis=\xfe"), &y, 1));
  FAILS(INVALID, "at byte 8", nn_pointwise("y0=1; //\xe9", TENSORS(x), NULL, NULL, 0, &y, 1));
}

static void wrong_operands(void) {
  NnTensor *labels = make(backend, NN_DTYPE_I32, INTS(2), REALS(0, 2));
  FAILS(SHAPE, "softmax", nn_softmax(x, 2, &y));
  FAILS(DTYPE, "add", nn_add(x, labels, &y));
  FAILS(DTYPE, "0.5", nn_mul_scalar(labels, 0.5, &y));
  FAILS(INVALID, "gather_rows", nn_gather_rows(x, labels, &y));
  FAILS(PROGRAM, "line 1, column 6",
        nn_pointwise_into("y0 = x1;", TENSORS(x), NULL, NULL, 0, &x, NULL, 1));
}

int main(void) {
  OK(nn_open("cpu", &backend));
  x = make(backend, NN_DTYPE_F32, INTS(2, 2), REALS(1, 2, 3, 4));
  null_pointers();
  wrong_lengths();
  unknown_values();
  text_that_is_not_utf8();
  wrong_operands();
  CHECK(y == NULL);
  HOLDS(x, 1, 2, 3, 4);
  return finish(backend);
}
