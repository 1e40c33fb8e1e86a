// A backend that sends matmul to the system's CBLAS. It shows what a plugin can opt into: a device
// record, a context, strides, factors, scratch memory, and declining a call.
//
//   cc -O2 -shared -fPIC blas.c $(pkg-config --cflags nn) $(pkg-config --cflags --libs openblas)
//      -o libnn_blas.so
//   nn manifest ./libnn_blas.so > blas.toml

#include <cblas.h>
#include <limits.h>
#include <nn_plugin.h>
#include <stdlib.h>
#include <string.h>

typedef struct Context {
  NnScratch scratch;
} Context;

// The last two axes of a view, with strides in elements.
typedef struct Matrix {
  char *data;
  int64_t rows, columns, row_stride, column_stride;
} Matrix;

// A matrix as CBLAS takes it. leading is 0 where it cannot.
typedef struct Storage {
  enum CBLAS_TRANSPOSE transpose;
  int leading;
} Storage;

static int64_t element_size(const NnCall *call) { return call->dtype == NN_DTYPE_F64 ? 8 : 4; }

// A strided row gets any number of batch axes, and a broadcast one has stride 0.
static Matrix matrix_of(const NnView *view, int64_t batch, int64_t size) {
  int64_t offset = view->offset, last = view->rank - 1;
  for (int64_t axis = last - 2; axis >= 0; batch /= view->shape[axis--])
    offset += batch % view->shape[axis] * view->strides[axis];
  return (Matrix){(char *)view->buffer + offset * size, view->shape[last - 1], view->shape[last],
                  view->strides[last - 1], view->strides[last]};
}

static int leading(int64_t lines, int64_t line_stride, int64_t length, int64_t stride) {
  if (length > 1 && stride != 1) return 0;
  if (lines == 1) return (int)length;
  return line_stride >= length && line_stride <= INT_MAX ? (int)line_stride : 0;
}

static Storage storage_of(Matrix m) {
  int by_rows = leading(m.rows, m.row_stride, m.columns, m.column_stride);
  if (by_rows) return (Storage){CblasNoTrans, by_rows};
  return (Storage){CblasTrans, leading(m.columns, m.column_stride, m.rows, m.row_stride)};
}

static Matrix transposed(Matrix m) {
  return (Matrix){m.data, m.columns, m.rows, m.column_stride, m.row_stride};
}

static void copy(Matrix to, Matrix from, int64_t size) {
  for (int64_t i = 0; i < to.rows; i++)
    for (int64_t j = 0; j < to.columns; j++)
      memcpy(to.data + (i * to.row_stride + j * to.column_stride) * size,
             from.data + (i * from.row_stride + j * from.column_stride) * size, (size_t)size);
}

// y = factor * y + a * b. With factor 0 CBLAS does not read y, as the ABI demands.
static void gemm(Matrix a, Matrix b, Matrix y, double factor, int64_t size) {
  if (storage_of(y).transpose == CblasTrans) {
    gemm(transposed(b), transposed(a), transposed(y), factor, size);
    return;
  }
  Storage left = storage_of(a), right = storage_of(b);
  int m = (int)y.rows, n = (int)y.columns, k = (int)a.columns, ldy = storage_of(y).leading;
  if (size == 8)
    cblas_dgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, (void *)a.data,
                left.leading, (void *)b.data, right.leading, factor, (void *)y.data, ldy);
  else
    cblas_sgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, (void *)a.data,
                left.leading, (void *)b.data, right.leading, (float)factor, (void *)y.data, ldy);
}

// CBLAS counts in int, and its versions disagree about an empty sum. The host serves those calls.
static NnStatus supports(void *context, const NnCall *call) {
  (void)context;
  const NnView *a = &nn_input(call, 0)->view, *b = &nn_input(call, 1)->view;
  int64_t m = a->shape[a->rank - 2], k = a->shape[a->rank - 1], n = b->shape[b->rank - 1];
  return k > 0 && m <= INT_MAX && k <= INT_MAX && n <= INT_MAX ? NN_OK : NN_UNSUPPORTED;
}

static NnStatus matmul(void *context, const NnCall *call, const NnError *error) {
  if (supports(context, call) != NN_OK)
    return nn_fail(error, NN_UNSUPPORTED, "a length is 0 or does not fit an int");
  const NnScratch *scratch = &((Context *)context)->scratch;
  const NnOperand *operands[] = {nn_input(call, 0), nn_input(call, 1), nn_output(call, 0)};
  const int64_t size = element_size(call);
  const double factor = operands[2]->factor;

  // An operand whose strides CBLAS cannot express goes through a row-major copy. All the memory is
  // taken first, because a kernel that runs out must have written nothing.
  Matrix staged[3];
  NnStatus status = NN_OK;
  for (int i = 0; i < 3; i++) {
    Matrix m = matrix_of(&operands[i]->view, 0, size);
    staged[i] = (Matrix){NULL, m.rows, m.columns, m.columns, 1};
    if (storage_of(m).leading) continue;
    staged[i].data = scratch->take(scratch->pool, (uint64_t)(m.rows * m.columns * size));
    if (!staged[i].data) status = nn_fail(error, NN_OUT_OF_MEMORY, "no room to pack a matrix");
  }

  const int64_t batches = nn_count(operands[2]) / (staged[2].rows * staged[2].columns);
  for (int64_t batch = 0; status == NN_OK && batch < batches; batch++) {
    Matrix given[3], used[3];
    for (int i = 0; i < 3; i++) {
      given[i] = matrix_of(&operands[i]->view, batch, size);
      used[i] = staged[i].data ? staged[i] : given[i];
      if (staged[i].data && (i < 2 || factor != 0)) copy(staged[i], given[i], size);
    }
    gemm(used[0], used[1], used[2], factor, size);
    if (staged[2].data) copy(given[2], staged[2], size);
  }

  for (int i = 0; i < 3; i++)
    if (staged[i].data) scratch->give(scratch->pool, staged[i].data);
  return status;
}

static NnStatus list_devices(const NnDeviceList *list, const NnError *error) {
  (void)error;
  NnDevice device = {.size = sizeof device,
                     .name = "CBLAS",
                     .kind = NN_DEVICE_CPU,
                     .accelerates = NN_ACCELERATES_MATMUL};
  list->add(list->sink, &device);
  return NN_OK;
}

static NnStatus open_context(const NnOpen *request, void **context, const NnError *error) {
  Context *made = malloc(sizeof *made);
  if (!made) return nn_fail(error, NN_OUT_OF_MEMORY, "no room for a context");
  made->scratch = request->scratch;
  *context = made;
  return NN_OK;
}

static const NnRow rows[] = {
    {NN_OP_MATMUL, NN_DTYPE_F32, NN_ROW_STRIDED | NN_ROW_ACCUMULATE, matmul},
    {NN_OP_MATMUL, NN_DTYPE_F64, NN_ROW_STRIDED | NN_ROW_ACCUMULATE, matmul},
};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static const NnPlugin plugin = {
      NN_PLUGIN("blas", rows),
      .version = "1.0.0",
      .list_devices = list_devices,
      .open = open_context,
      .close = free,
      .supports = supports,
  };
  return &plugin;
}
