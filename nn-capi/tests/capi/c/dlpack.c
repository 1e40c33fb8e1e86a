// Memory is shared and not copied, a read-only flag holds, and each deleter runs once.

#include "check.h"

// The layout that DLPack 1 specifies.
typedef struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct DLManagedTensorVersioned *);
  uint64_t flags;
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Managed;

static NnBackend *backend;
static float memory[7] = {0, 1, 2, 3, 4, 5, 6};
static int deleted;

static void count_deletion(Managed *managed) { deleted += managed != NULL; }

// The floats from 1 to 6, as two rows.
static Managed offer(void) {
  static int64_t shape[] = {2, 3};
  return (Managed){1, 1, NULL, count_deletion, 0, memory, 1, 0, 2, 2, 32, 1, shape, NULL, 4};
}

static void imports(void) {
  Managed managed = offer();
  NnTensor *x, *turned;
  OK(nn_from_dlpack(backend, &managed, &x));
  OK(nn_transpose(x, &turned));
  OK(nn_neg_into(x, x, 0));
  CHECK(memory[0] == 0 && memory[1] == -1 && memory[6] == -6);
  nn_tensor_free(x);
  CHECK(deleted == 0);
  memory[1] = 9;
  HOLDS(turned, 9, -4, -2, -5, -3, -6);
  nn_tensor_free(turned);
  CHECK(deleted == 1);

  Managed *exported;
  managed.flags = 1, managed.strides = (int64_t[]){0, 2}, managed.deleter = NULL;
  OK(nn_from_dlpack(backend, &managed, &x));
  HOLDS(x, 9, -3, -5, 9, -3, -5);
  OK(nn_slice(x, 0, 0, 1, 1, &turned));
  FAILS(INVALID, "read-only", nn_full_into(0, turned, 0));
  FAILS(INVALID, "read-only", nn_tensor_write(turned, memory, 12));
  OK(nn_to_dlpack(turned, &exported));
  CHECK(exported->flags == 1 && exported->data == &memory[1]);
  exported->deleter(exported);
  nn_tensor_free(x);
  nn_tensor_free(turned);
}

#define REFUSED(result, text, change)                                                              \
  do {                                                                                             \
    Managed managed = offer();                                                                     \
    NnTensor *x;                                                                                   \
    managed.change;                                                                                \
    FAILS(result, text, nn_from_dlpack(backend, &managed, &x));                                    \
    CHECK(x == NULL && deleted == 1);                                                              \
  } while (0)

static void refusals(void) {
  int64_t negative[] = {3, -1}, huge[] = {INT64_MAX, INT64_MAX};
  REFUSED(UNSUPPORTED, "DLPack 2", major = 2);
  REFUSED(UNSUPPORTED, "host memory", device_type = 2);
  REFUSED(UNSUPPORTED, "no dtype", code = 5);
  REFUSED(UNSUPPORTED, "no dtype", lanes = 4);
  REFUSED(UNSUPPORTED, "negative", strides = negative);
  REFUSED(INVALID, "negative", shape = negative);
  REFUSED(INVALID, "aligned", byte_offset = 2);
  REFUSED(INVALID, "null", data = NULL);
  REFUSED(INVALID, "shape is NULL", shape = NULL);
  REFUSED(INVALID, "limit", rank = 9);
  REFUSED(INVALID, "limit", rank = -1);
  REFUSED(SHAPE, "not valid", strides = huge);
}

static void exports(void) {
  const int types[][3] = {{NN_DTYPE_F16, 2, 16}, {NN_DTYPE_BF16, 4, 16}, {NN_DTYPE_F64, 2, 64},
                          {NN_DTYPE_I8, 0, 8},   {NN_DTYPE_U32, 1, 32},  {NN_DTYPE_BOOL, 6, 8}};
  for (int i = 0; i < 6; i++) {
    NnTensor *x = make(backend, types[i][0], INTS(2), REALS(0, 1)), **back = keep();
    Managed *managed;
    OK(nn_to_dlpack(x, &managed));
    CHECK(managed->code == types[i][1] && managed->bits == types[i][2] && managed->lanes == 1);
    OK(nn_from_dlpack(backend, managed, back));
    CHECK(matches(*back, x, 0, 0));
  }

  // An export outlives its tensor and its backend, and later tensors do not reuse its memory.
  NnBackend *brief;
  NnTensor *x, *turned;
  Managed *managed;
  OK(nn_open("cpu", &brief));
  OK(nn_tensor_new(brief, NN_DTYPE_I32, INTS(2, 3), (int32_t[]){1, 2, 3, 4, 5, 6}, 24, &x));
  OK(nn_transpose(x, &turned));
  OK(nn_to_dlpack(turned, &managed));
  nn_tensor_free(x);
  nn_tensor_free(turned);
  OK(nn_zeros(brief, INTS(2, 3), NN_DTYPE_I32, &x));
  nn_tensor_free(x);
  nn_backend_free(brief);
  CHECK(managed->major == 1 && managed->flags == 0 && managed->device_type == 1);
  CHECK(managed->rank == 2 && managed->shape[0] == 3 && managed->strides[1] == 3);
  CHECK(((int32_t *)managed->data)[5] == 6 && managed->byte_offset == 0);
  managed->deleter(managed);
}

int main(void) {
  OK(nn_open("cpu", &backend));
  imports();
  refusals();
  exports();
  return finish(backend);
}
