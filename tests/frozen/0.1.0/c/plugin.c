// A plugin built against the frozen header, in one of four variants:
//
//   AS_RELEASED  as the header has it
//   SHORTER      with a table that ends after row_size, right before an unreadable page
//   LONGER       from a later minor, with longer rows and table, and unknown rows and flags
//   OLDER        written for ABI 1.0, in which adam_update has no l2

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#ifdef OLDER
#define NN_PLUGIN_MINOR 0
#endif
#include <nn_plugin.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static NnStatus neg(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  for (int64_t i = 0; i < nn_count(nn_output(call, 0)); i++)
    NN_DATA(float, nn_output(call, 0))[i] = -NN_DATA(float, nn_input(call, 0))[i];
  return NN_OK;
}

// It serves only beta1 = 0, beta2 = 1 and v = 0, which leave p -= rate * (g + l2 * p) / eps.
static NnStatus adam(void *context, const NnCall *call, const NnError *error) {
  (void)context;
  const NnAdamParams *params = call->params;
  if (params->beta1 != 0 || params->beta2 != 1) return nn_fail(error, NN_UNSUPPORTED, "betas");
#ifdef OLDER
  if (NN_FIELD(params, l2) != 0) abort();
#endif
  float *p = NN_DATA(float, nn_output(call, 0)), *m = NN_DATA(float, nn_output(call, 1));
  for (int64_t i = 0; i < nn_count(nn_output(call, 0)); i++) {
    m[i] = NN_DATA(float, nn_input(call, 1))[i] + (float)NN_FIELD(params, l2) * p[i];
    p[i] -= (float)(params->rate / params->eps) * m[i];
  }
  return NN_OK;
}

static const NnRow rows[] = {
    {NN_OP_NEG, NN_DTYPE_F32, 0, neg},
    {NN_OP_ADAM_UPDATE, NN_DTYPE_F32, 0, adam},
};

#ifdef LONGER
static NnStatus never(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)call, (void)error;
  abort();
}

static const struct LongerRow {
  NnRow row;
  uint64_t later[3];
} longer_rows[] = {
    {{9999, NN_DTYPE_F32, 0, never}, {1, 2, 3}},
    {{NN_OP_NEG, NN_DTYPE_F32, 1u << 30, neg}, {1, 2, 3}},
    {{NN_OP_ABS, 9999, 0, never}, {1, 2, 3}},
    {{UINT32_MAX, UINT32_MAX, UINT32_MAX, never}, {1, 2, 3}},
    {{NN_OP_ADAM_UPDATE, NN_DTYPE_F32, 0, adam}, {1, 2, 3}},
};
#endif

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  static struct {
    NnPlugin plugin;
    uint64_t later[4];
  } table = {{NN_PLUGIN("frozen", rows)}, {1, 2, 3, 4}};
#if defined(SHORTER)
  static char *pages;
  size_t page = (size_t)sysconf(_SC_PAGESIZE), size = offsetof(NnPlugin, version);
  if (!pages) {
    pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE)) abort();
    table.plugin.size = size;
    memcpy(pages + page - size, &table, size);
  }
  return (const NnPlugin *)(pages + page - size);
#elif defined(LONGER)
  table.plugin.size = sizeof table;
  table.plugin.abi_minor = 999;
  table.plugin.rows = &longer_rows[0].row;
  table.plugin.row_count = sizeof longer_rows / sizeof *longer_rows;
  table.plugin.row_size = sizeof *longer_rows;
#endif
  return &table.plugin;
}
