// The functions that the case files do not reach.

#include "check.h"

static NnBackend *backend;

static void tensors_and_views(void) {
  NnTensor *x = make(backend, NN_DTYPE_F32, INTS(2, 3), REALS(1, 2, 3, 4, 5, 6));
  NnTensor **turned = keep(), **shared = keep(), **flat = keep(), **frozen = keep();
  OK(nn_transpose(x, turned));
  NnTensorInfo info = info_of(*turned);
  CHECK(info.dtype == NN_DTYPE_F32 && info.rank == 2 && info.count == 6 && info.bytes == 24);
  CHECK(info.shape[0] == 3 && info.strides[0] == 1 && info.strides[1] == 3 && !info.read_only);

  // Data need not be aligned, and a write goes through every view.
  char odd[1 + 6 * sizeof(float)];
  memcpy(odd + 1, (float[]){10, 40, 20, 50, 30, 60}, 24);
  OK(nn_tensor_share(x, shared));
  OK(nn_view(x, INTS(-1), flat));
  OK(nn_tensor_write(*turned, odd + 1, 24));
  HOLDS(*shared, 10, 20, 30, 40, 50, 60);
  HOLDS(*flat, 10, 20, 30, 40, 50, 60);
  OK(nn_reshape(x, INTS(6), frozen));
  CHECK(info_of(*frozen).read_only);

  NnTensor **y = keep();
  OK(nn_as_strided(x, (int64_t[]){2}, INTS(3), 1, y));
  HOLDS(*y, 20, 50);
  CHECK(info_of(*y).offset == 1);
  OK(nn_zeros(backend, NULL, 0, NN_DTYPE_I32, y = keep()));
  HOLDS(*y, 0);
  OK(nn_ones(backend, INTS(2), NN_DTYPE_BF16, y = keep()));
  HOLDS(*y, 1, 1);
  NnTensor *pair = *y;
  OK(nn_zeros_like(pair, y = keep()));
  HOLDS(*y, 0, 0);
  OK(nn_ones_like(pair, y = keep()));
  CHECK(matches(*y, pair, 0, 0));
  OK(nn_tensor_new(backend, NN_DTYPE_F32, INTS(0, 3), NULL, 0, y = keep()));
  OK(nn_tensor_read(*y, NULL, 0));

  int64_t size;
  OK(nn_pool_output_size(7, 2, 2, 0, 1, &size));
  CHECK(size == 4);
}

// A form with a number gives what the form with a tensor of that number does.
#define AS_WITH_TENSOR(function, op, a, b, left, right)                                            \
  do {                                                                                             \
    NnTensor **want = keep(), **got = keep(), **into = keep();                                     \
    OK(nn_##op(left, right, want));                                                                \
    OK(function(a, b, got));                                                                       \
    OK(nn_ones_like(*want, into));                                                                 \
    OK(function##_into(a, b, *into, 0));                                                           \
    CHECK(matches(*got, *want, 1e-6, 0) && matches(*into, *want, 1e-6, 0));                        \
  } while (0)
#define RIGHT(op) AS_WITH_TENSOR(nn_##op##_scalar, op, x, 2, x, two)
#define LEFT(op) AS_WITH_TENSOR(nn_scalar_##op, op, 2, x, two, x)

static void scalars_and_factors(void) {
  NnTensor *x = make(backend, NN_DTYPE_F32, INTS(3), REALS(1, 2, 5));
  NnTensor *two = make(backend, NN_DTYPE_F32, NULL, 0, REALS(2));
  RIGHT(add); RIGHT(sub); RIGHT(mul); RIGHT(div); RIGHT(pow); RIGHT(minimum); RIGHT(maximum);
  RIGHT(eq); RIGHT(ne); RIGHT(lt); RIGHT(le); RIGHT(gt); RIGHT(ge);
  LEFT(sub); LEFT(div); LEFT(pow);

  OK(nn_mul_into(x, two, x, 10));
  HOLDS(x, 12, 24, 60);
  OK(nn_clamp_into(x, NN_NONE, 30, x, 0));
  HOLDS(x, 12, 24, 30);
  OK(nn_full_into(1, x, 0.5));
  HOLDS(x, 7, 13, 16);

  // Each output has its own factor, and NULL skips one.
  NnTensor *row = make(backend, NN_DTYPE_F32, INTS(1, 1), REALS(3));
  NnTensor *dw = make(backend, NN_DTYPE_F32, INTS(1, 1), REALS(100));
  NnTensor *db = make(backend, NN_DTYPE_F32, INTS(1), REALS(100));
  OK(nn_linear_backward_into(row, NULL, row, NULL, 0, dw, 1, db, 2));
  HOLDS(dw, 109);
  HOLDS(db, 203);
}

static void programs(void) {
  NnTensor *x = make(backend, NN_DTYPE_F32, INTS(2, 2), REALS(1, 2, 3, 4));
  NnTensor *places = make(backend, NN_DTYPE_I64, INTS(2, 1), REALS(0, 0));
  NnTensor *sums = make(backend, NN_DTYPE_F32, INTS(2, 1), REALS(100, 200));
  NnTensor **two = keep(), **second = keep();
  const int32_t dtypes[] = {0, NN_DTYPE_I32};
  OK(nn_pointwise("y0 = x0 * w0; y1 = w1 / 2;", TENSORS(x), (double[]){0.5, 7}, dtypes, 2, two, 2));
  HOLDS(*two, 0.5, 1, 1.5, 2);
  HOLDS(*second, 3, 3, 3, 3);
  OK(nn_pointwise_into("y0 = index;", NULL, 0, NULL, NULL, 0, second, (double[]){10}, 1));
  HOLDS(*second, 30, 31, 32, 33);

  const char *code = "y0 = x0; y1 = reduce_item;", *init = "reduce_y0 = reduce_y1 = 0;";
  const char *combine = "reduce_y0 += y0; reduce_y1 = max(reduce_y1, y1);";
  two = keep(), second = keep();
  OK(nn_pointwise_reduce(code, init, combine, TENSORS(x), NULL, NULL, 0, NULL, 0, two, NULL, 2));
  HOLDS(*two, 10);
  HOLDS(*second, 3);
  OK(nn_pointwise_reduce_into(code, init, combine, TENSORS(x), NULL, NULL, 0, INTS(-1),
                              (NnTensor *[]){sums, places}, (double[]){2, 1}, (double[]){0.5, 0},
                              2));
  HOLDS(sums, 56, 114);
  HOLDS(places, 1, 1);
}

static void by_name(void) {
  NnTensor *x = make(backend, NN_DTYPE_F32, INTS(1, 2), REALS(1, -2));
  NnTensor **y = keep();
  int64_t exact;
  OK(nn_call(backend, "full", NULL, 0, TEXTS("shape=", "value=9007199254740993", "dtype=i64"), y,
     1));
  OK(nn_tensor_read(*y, &exact, sizeof exact));
  CHECK(exact == 9007199254740993);

  OK(nn_call(NULL, "sub", TENSORS(NULL, x), TEXTS("a=1"), y = keep(), 1));
  HOLDS(*y, 0, 3);
  OK(nn_call(NULL, "clamp", TENSORS(x), TEXTS("min=-inf", "max = 0", "factor=2"), y, 1));
  HOLDS(*y, 0, 4);
  OK(nn_call(NULL, "sum", TENSORS(x), TEXTS("axes=[0, 1]", "keepdim=True"), y = keep(), 1));
  CHECK(info_of(*y).rank == 2);

  NnTensor **both = keep(), **pre = keep();
  OK(nn_call(NULL, "linear", TENSORS(x, x), TEXTS("activation=relu6", "skip=y"), both, 2));
  CHECK(*both == NULL);
  HOLDS(*pre, 5);

  OK(nn_call(NULL, "pointwise_reduce", TENSORS(x),
             TEXTS("code=y0 = x0 * w0 + w1 / 2;", "init=reduce_y0 = 0;", "combine=reduce_y0 += y0;",
                   "weights=0.5,3", "weight_dtypes=f32,i32", "axes=1", "alpha=4"),
             y = keep(), 1));
  HOLDS(*y, 6);
}

int main(void) {
  uint32_t major, minor;
  CHECK(strchr(nn_version(&major, &minor), '.') && nn_version(NULL, NULL));
  CHECK(major == NN_API_MAJOR && minor == NN_API_MINOR && !*nn_last_error());
  OK(nn_open("cpu", &backend));
  tensors_and_views();
  scalars_and_factors();
  programs();
  by_name();
  return finish(backend);
}
