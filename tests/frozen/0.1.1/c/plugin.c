// A plugin of ABI 1.2, with its three new extensions. Each says on standard output when it is used.
// With -DLONGER its own operations come in longer records, as from a later header.

#define NN_PLUGIN_MINOR 2
#include "nn_plugin.h"
#include <stdio.h>
#include <string.h>

enum { TRANSPOSED = 7, MOST_OPERANDS = 4 };

static const int64_t *matrix(const NnOperand *operand) {
  return operand->view.shape + operand->view.rank - 2;
}

static NnStatus matmul(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const NnOperand *packed = nn_input(call, 2);
  if (!packed || nn_input(call, 0)->view.shape[0] != 1) return NN_UNSUPPORTED;
  const int64_t *a_shape = matrix(nn_input(call, 0)), n = matrix(nn_input(call, 1))[1];
  const float *a = NN_DATA(float, nn_input(call, 0)), *columns = packed->view.buffer;
  float *y = NN_DATA(float, nn_output(call, 0));
  for (int64_t at = 0; at < a_shape[0] * n; at++) {
    y[at] = 0;
    for (int64_t k = 0; k < a_shape[1]; k++)
      y[at] += a[at / n * a_shape[1] + k] * columns[at % n * a_shape[1] + k];
  }
  return NN_OK;
}

static uint64_t describe(void *context, const NnCall *call, uint64_t *key) {
  (void)context;
  *key = TRANSPOSED;
  return (uint64_t)nn_count(nn_input(call, 1)) * sizeof(float);
}

static NnStatus pack(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const int64_t *shape = matrix(nn_input(call, 0));
  const float *b = NN_DATA(float, nn_input(call, 0));
  float *columns = nn_output(call, 0)->view.buffer;
  for (int64_t at = 0; at < shape[0] * shape[1]; at++)
    columns[at % shape[1] * shape[0] + at / shape[1]] = b[at];
  puts("pack");
  return NN_OK;
}

typedef struct Params {
  NnCustomHeader header;
  double by;
} Params;

static NnStatus infer(const NnCall *call, NnView *outputs, const NnError *error) {
  (void)error;
  const NnView x = nn_input(call, 0)->view;
  outputs[0].dtype = x.dtype;
  outputs[0].rank = x.rank;
  memcpy(outputs[0].shape, x.shape, sizeof x.shape);
  return NN_OK;
}

static NnStatus scale(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const float by = (float)((const Params *)call->params)->by;
  for (int64_t at = 0; at < nn_count(nn_output(call, 0)); at++)
    NN_DATA(float, nn_output(call, 0))[at] = by * NN_DATA(float, nn_input(call, 0))[at];
  return NN_OK;
}

static NnStatus prepare(void *context, const NnCallList *list, void **handle,
                        const NnError *error) {
  (void)context, (void)error;
  *handle = (void *)list;
  printf("prepare %zu\n", list->call_count);
  return NN_OK;
}

// A copy of a listed operand, with its buffer of this run.
static NnOperand bound(const NnCallList *list, const NnOperand *listed, void *const *buffers) {
  if (!listed) return (NnOperand){.kind = NN_ABSENT};
  NnOperand operand = *listed;
  const size_t number = nn_buffer_number(listed);
  operand.view.buffer = nn_listed_buffer(list, number)->bytes ? buffers[number] : NULL;
  return operand;
}

static NnStatus run(void *context, void *handle, void *const *buffers, const NnError *error) {
  const NnCallList *list = handle;
  for (size_t index = 0; index < list->call_count; index++) {
    const NnCall *listed = nn_listed_call(list, index)->call;
    NnOperand inputs[MOST_OPERANDS], output = bound(list, nn_output(listed, 0), buffers);
    for (size_t at = 0; at < MOST_OPERANDS; at++)
      inputs[at] = bound(list, nn_input(listed, at), buffers);
    NnCall call = *listed;
    call.inputs = inputs, call.outputs = &output, call.operand_size = sizeof(NnOperand);
    if ((call.op == NN_OP_MATMUL ? matmul : scale)(context, &call, error) != NN_OK)
      return nn_fail(error, NN_INTERNAL, "a listed call was declined");
  }
  puts("run");
  return NN_OK;
}

static void release(void *context, void *handle) {
  (void)context, (void)handle;
  puts("release");
}

#ifdef LONGER
#define LATER uint64_t later[2];
#else
#define LATER
#endif

static const struct { NnCustomParam param; LATER } params[] = {
    {.param = {"by", NN_PARAM_REAL, "1"}},
    {.param = {"unused", NN_PARAM_REAL, "0"}},
};

#define OWN(op_name)                                                                               \
  {.op = {.name = op_name, .inputs = "x", .outputs = "y", .params = &params[0].param,              \
          .param_count = 2, .param_size = sizeof *params, .dtypes = NN_DTYPE_BIT(NN_DTYPE_F32),    \
          .infer = infer, .kernel = scale}}

static const struct { NnCustomOp op; LATER } ops[] = {OWN("frozen.first"), OWN("frozen.scale")};

static const void *extension(const char *name) {
  static const NnPack packing = {describe, pack};
  static const NnCustomOps custom = {&ops[0].op, 2, sizeof *ops};
  static const NnGraphs graphs = {prepare, run, release};
  if (strcmp(name, NN_EXTENSION_PACK) == 0) return &packing;
  if (strcmp(name, NN_EXTENSION_CUSTOM) == 0) return &custom;
  return strcmp(name, NN_EXTENSION_GRAPH) == 0 ? &graphs : NULL;
}

static const NnRow rows[] = {{NN_OP_MATMUL, NN_DTYPE_F32, 0, matmul}};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static const NnPlugin plugin = {NN_PLUGIN("frozen", rows), .extension = extension};
  return &plugin;
}
