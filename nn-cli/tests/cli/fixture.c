// A plugin with one kernel, whose faults are chosen with -D.

#define _POSIX_C_SOURCE 200809L
#include "nn_plugin.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef KINDS
#define KINDS NN_DEVICE_CPU
#endif
#ifndef DEVICE
#define DEVICE NAME " device"
#endif
#ifndef ON_ENTRY
#define ON_ENTRY
#endif
#ifndef ON_LIST
#define ON_LIST
#endif
#ifndef ON_OPEN
#define ON_OPEN
#endif
#ifndef MORE_ROWS
#define MORE_ROWS
#endif

void missing_function(void);
const char *helper_name(void);

// Every build exports this name.
const char *device_name(void) { return DEVICE; }

static NnStatus neg(void *context, const NnCall *call, const NnError *error) {
  (void)context, (void)error;
  const NnOperand *x = nn_input(call, 0), *y = nn_output(call, 0);
  for (int64_t i = 0; i < nn_count(y); i++) NN_DATA(float, y)[i] = -NN_DATA(float, x)[i];
  return NN_OK;
}

static NnStatus list_devices(const NnDeviceList *list, const NnError *error) {
  static const uint32_t kinds[] = {KINDS};
  (void)error;
  ON_LIST;
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    NnDevice device = {.size = sizeof device, .name = device_name(), .kind = kinds[i]};
    list->add(list->sink, &device);
  }
  return NN_OK;
}

static NnStatus open_device(const NnOpen *request, void **context, const NnError *error) {
  (void)request, (void)context, (void)error;
  ON_OPEN;
  return NN_OK;
}

static const NnRow rows[] = {{NN_OP_NEG, NN_DTYPE_F32, 0, neg}, MORE_ROWS};
static NnPlugin plugin = {NN_PLUGIN(NAME, rows), .list_devices = list_devices, .open = open_device};

const NnPlugin *nn_plugin_entry(const NnHost *host) {
  (void)host;
  ON_ENTRY;
  return &plugin;
}

#ifdef LAYOUT
const void *nn_plugin_layout(void) { return (const void *)LAYOUT; }
#endif
