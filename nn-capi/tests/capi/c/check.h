// What the C tests share. A test stops at its first failure, and otherwise prints "passed".

#include <nn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void require(int holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, nn_last_error());
  exit(1);
}

#define CHECK(...) require((__VA_ARGS__) != 0, #__VA_ARGS__, __LINE__)
#define OK(call) require((call) == NN_OK, #call, __LINE__)
// The call fails with this result, and its message has this text.
#define FAILS(result, text, call)                                                                  \
  require((call) == NN_ERROR_##result && strstr(nn_last_error(), text), #call, __LINE__)

// An array and its count, as two arguments.
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define INTS(...) LIST(int64_t, __VA_ARGS__)
#define REALS(...) LIST(double, __VA_ARGS__)
#define TEXTS(...) LIST(const char *, __VA_ARGS__)
#define TENSORS(...) LIST(const NnTensor *, __VA_ARGS__)

// Keeps a tensor until finish.
static NnTensor *kept[8192];
static size_t kept_count;

static inline NnTensor **keep(void) {
  CHECK(kept_count < sizeof kept / sizeof *kept);
  return &kept[kept_count++];
}

static inline int finish(NnBackend *backend) {
  nn_backend_free(backend);
  while (kept_count) {
    nn_tensor_free(kept[--kept_count]);
    kept[kept_count] = NULL;
  }
  puts("passed");
  return 0;
}

static inline NnTensor *make(NnBackend *backend, int32_t dtype, const int64_t *shape, size_t rank,
                             const double *values, size_t count) {
  NnTensor **wide = keep(), **made = keep();
  OK(nn_tensor_new(backend, NN_DTYPE_F64, shape, rank, values, count * sizeof *values, wide));
  OK(nn_cast(*wide, dtype, made));
  return *made;
}

static inline NnTensorInfo info_of(const NnTensor *tensor) {
  NnTensorInfo info;
  OK(nn_tensor_info(tensor, &info, sizeof info));
  return info;
}

// The elements of a tensor, which the caller frees.
static inline double *elements(const NnTensor *tensor) {
  size_t bytes = (size_t)info_of(tensor).count * sizeof(double);
  double *values = malloc(bytes + 1);
  NnTensor *wide;
  OK(nn_cast(tensor, NN_DTYPE_F64, &wide));
  OK(nn_tensor_read(wide, values, bytes));
  nn_tensor_free(wide);
  return values;
}

static inline int is_near(const NnTensor *tensor, const double *want, size_t count, double rtol,
                          double atol) {
  double *got = elements(tensor);
  int all = (size_t)info_of(tensor).count == count;
  for (size_t i = 0; all && i < count; i++) {
    all = got[i] == want[i] || (isnan(got[i]) && isnan(want[i])) ||
          (isfinite(want[i]) && fabs(got[i] - want[i]) <= atol + rtol * fabs(want[i]));
    if (!all) fprintf(stderr, "element %zu is %.9g, not %.9g\n", i, got[i], want[i]);
  }
  free(got);
  return all;
}

static inline int matches(const NnTensor *got, const NnTensor *want, double rtol, double atol) {
  NnTensorInfo a = info_of(got), b = info_of(want);
  double *values = elements(want);
  int all = a.dtype == b.dtype && a.rank == b.rank && !memcmp(a.shape, b.shape, sizeof a.shape) &&
            is_near(got, values, (size_t)b.count, rtol, atol);
  free(values);
  return all;
}

#define HOLDS(tensor, ...) CHECK(is_near(tensor, REALS(__VA_ARGS__), 1e-6, 0))
