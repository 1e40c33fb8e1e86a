// Multiplies two matrices on a plugin, with nn_plugin.h and dlopen alone.
//
//   cc direct.c $(pkg-config --cflags nn) -ldl -o direct
//   ./direct "$(pkg-config --variable=plugindir nn)/libnn_cpu.so"
//
// Without libnn, a host validates its own calls, and has no fallback for a missing kernel.

#include <dlfcn.h>
#include <nn_plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The plugin's table in this header's layout. An older plugin's missing slots stay null.
static NnPlugin plugin;
static void *context;
static char message[512];

static void keep_message(void *sink, const char *text) {
  snprintf(sink, sizeof message, "%s", text);
}

static const NnError error = {message, keep_message};

static void die(const char *text) {
  fprintf(stderr, "direct: %s\n", text);
  exit(1);
}

static void check(NnStatus status) {
  if (status != NN_OK) die(message);
}

static void print_log(uint32_t level, const char *text) {
  if (level <= NN_LOG_WARN) fprintf(stderr, "plugin: %s\n", text);
}

static void load(const char *path) {
  static const NnHost host = {sizeof host, NN_ABI_MAJOR, NN_ABI_MINOR, print_log};
  // The library is never closed: its threads may outlive every context.
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "nn_plugin_entry") : NULL;
  if (!symbol) die(dlerror());
  const NnPlugin *(*entry)(const NnHost *);
  memcpy(&entry, &symbol, sizeof entry);
  const NnPlugin *table = entry(&host);
  if (!table || table->abi_major != NN_ABI_MAJOR) die("the plugin is for another ABI");
  memcpy(&plugin, table, table->size < sizeof plugin ? table->size : sizeof plugin);
}

static const NnRow *find_row(uint32_t op, uint32_t dtype) {
  for (size_t i = 0; i < plugin.row_count; i++) {
    const NnRow *row = (const void *)((const char *)plugin.rows + i * plugin.row_size);
    if (row->op == op && row->dtype == dtype && row->kernel) return row;
  }
  die("the plugin has no such kernel");
  return NULL;
}

// A plugin either has memory of its own, or works in the host's. Sizes are rounded up to 256; a
// thorough host would take that number from list_devices.
static void *take(void *pool, uint64_t bytes) {
  (void)pool;
  void *buffer = NULL;
  bytes = (bytes / 256 + 1) * 256;
  if (!plugin.alloc) return aligned_alloc(64, bytes);
  return plugin.alloc(context, bytes, &buffer, &error) == NN_OK ? buffer : NULL;
}

static void give(void *pool, void *buffer) {
  (void)pool;
  if (plugin.free)
    plugin.free(context, buffer);
  else
    free(buffer);
}

// A row-major batch of one matrix, which every matmul kernel accepts.
static NnOperand matrix(int64_t rows, int64_t columns, const float *values) {
  uint64_t bytes = (uint64_t)(rows * columns) * sizeof(float);
  void *buffer = take(NULL, bytes);
  if (!buffer) die("out of memory");
  if (plugin.write)
    check(plugin.write(context, buffer, 0, values, bytes, &error));
  else
    memcpy(buffer, values, bytes);
  NnView view = {.buffer = buffer,
                 .dtype = NN_DTYPE_F32,
                 .rank = 3,
                 .shape = {1, rows, columns},
                 .strides = {rows * columns, columns, 1}};
  return (NnOperand){.kind = NN_VIEW, .view = view};
}

int main(int argc, char **argv) {
  if (argc != 2) die("usage: direct LIBRARY");
  load(argv[1]);
  NnOpen request = {.size = sizeof request,
                    .option_size = sizeof(NnOption),
                    .scratch = {NULL, take, give}};
  if (plugin.open) check(plugin.open(&request, &context, &error));

  float a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12}, y[4] = {0};
  NnOperand inputs[] = {matrix(2, 3, a), matrix(3, 2, b)}, output = matrix(2, 2, y);
  NnCall call = {.size = sizeof call,
                 .op = NN_OP_MATMUL,
                 .dtype = NN_DTYPE_F32,
                 .inputs = inputs,
                 .input_count = 2,
                 .outputs = &output,
                 .output_count = 1,
                 .operand_size = sizeof(NnOperand)};
  check(find_row(call.op, call.dtype)->kernel(context, &call, &error));
  if (plugin.read)
    check(plugin.read(context, output.view.buffer, 0, y, sizeof y, &error));
  else
    memcpy(y, output.view.buffer, sizeof y);
  printf("%s: [[%g, %g], [%g, %g]]\n", plugin.name, y[0], y[1], y[2], y[3]);

  give(NULL, inputs[0].view.buffer);
  give(NULL, inputs[1].view.buffer);
  give(NULL, output.view.buffer);
  if (plugin.close) plugin.close(context);
  return 0;
}
