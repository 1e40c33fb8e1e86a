// A backend whose relu fails, and whose neg waits for the test.

#define _POSIX_C_SOURCE 200809L
#include <nn_plugin.h>
#include <unistd.h>

static NnStatus fail(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)call;
  return nn_fail(error, NN_INTERNAL, "the fuse has blown");
}

// x has two file descriptors. It writes a byte to the first, and then reads one from the second.
static NnStatus wait_for_test(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const int32_t *pipes = NN_DATA(int32_t, nn_input(call, 0));
  int32_t *y = NN_DATA(int32_t, nn_output(call, 0));
  char byte = 0;
  y[0] = (int32_t)write(pipes[0], &byte, 1);
  y[1] = (int32_t)read(pipes[1], &byte, 1);
  return NN_OK;
}

static const NnRow rows[] = {
    {NN_OP_RELU, NN_DTYPE_F32, 0, fail},
    {NN_OP_NEG, NN_DTYPE_I32, 0, wait_for_test},
};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static const NnPlugin plugin = {NN_PLUGIN("mock", rows)};
  return &plugin;
}
