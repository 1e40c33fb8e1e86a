// Discovery, settings, counters, the log and threads. It runs in the root of an install tree.

#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include <pthread.h>
#include <sys/stat.h>

static NnBackend *backend;

static NnPluginInfo find(const NnRegistry *registry, const char *source, int probe, size_t *index) {
  NnPluginInfo info;
  for (*index = 0;; ++*index) {
    OK(nn_registry_plugin(registry, *index, probe, &info, sizeof info));
    if (strstr(info.source, source)) return info;
  }
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void discovery(void) {
  CHECK(mkdir("more", 0777) == 0);
  write_file("more/future.toml", "name = 'future'\nabi = '2.0'\nlibrary = 'none.so'");
  write_file("more/alien.toml",
             "name = 'alien'\nabi = '1.0'\nlibrary = 'x'\nplatforms = ['plan9']");
  write_file("more/twin.toml", "name = 'reference'\nabi = '1.0'\nlibrary = 'twin.toml'");

  NnRegistry *registry;
  NnBackend *opened;
  NnDeviceInfo device;
  size_t count, index;
  OK(nn_discover(TEXTS("lib/nn/plugins", "more", "no\xff"), &registry));
  OK(nn_registry_count(registry, &count));
  CHECK(count == 5);
  NnPluginInfo info = find(registry, "future.toml", 0, &index);
  CHECK(info.state == NN_STATE_REJECTED && strstr(info.reason, "2.0") && *info.remedy);
  FAILS(REJECTED, "2.0", nn_registry_device(registry, index, 0, &device, sizeof device));
  FAILS(REJECTED, "2.0", nn_open_with(registry, "future", NULL, 0, &opened));
  CHECK(find(registry, "alien.toml", 0, &index).state == NN_STATE_UNAVAILABLE);
  CHECK(find(registry, "twin.toml", 1, &index).state == NN_STATE_SHADOWED);
  CHECK(find(registry, "built-in", 0, &index).state == NN_STATE_FOUND);
  info = find(registry, "reference.toml", 1, &index);
  CHECK(info.state == NN_STATE_AVAILABLE && info.device_count == 1 && !*info.reason);
  OK(nn_registry_device(registry, index, 0, &device, sizeof device));
  CHECK(!strcmp(device.backend, info.name) && device.kind == NN_DEVICE_CPU);
  FAILS(INVALID, "no device 1", nn_registry_device(registry, index, 1, &device, sizeof device));
  FAILS(INVALID, "no plugin 5", nn_registry_plugin(registry, 5, 0, &info, sizeof info));

  NnTensor *big, **moved = keep();
  OK(nn_open_with(registry, "reference", TEXTS("memory_cap=100000", "strict=1"), &opened));
  nn_registry_free(registry);
  FAILS(OUT_OF_MEMORY, "", nn_zeros(opened, INTS(100000), NN_DTYPE_F32, &big));
  NnTensor *x = make(opened, NN_DTYPE_F32, INTS(2), REALS(1, 2));
  OK(nn_tensor_to(x, backend, moved));
  HOLDS(*moved, 1, 2);
  FAILS(INVALID, "two backends", nn_add(x, *moved, &big));
  nn_backend_free(opened);

  // With no variable set, libnn finds the plugins beside itself.
  OK(nn_discover(NULL, 0, &registry));
  CHECK(find(registry, "reference.toml", 0, &index).state == NN_STATE_FOUND);
  nn_registry_free(registry);
}

static void note_relus(void *user, const char *name, uint64_t value) {
  if (!strcmp(name, "kernels.relu")) *(uint64_t *)user = value;
}

static uint64_t counter(const char *name) {
  uint64_t value;
  OK(nn_counter(backend, name, &value));
  return value;
}

static void *work(void *tensor) {
  NnTensor *y;
  CHECK(!*nn_last_error());
  for (int i = 0; i < 50; i++) {
    OK(nn_relu(tensor, &y));
    OK(nn_add_scalar_into(tensor, 1, tensor, 0));
    nn_tensor_free(y);
  }
  FAILS(INVALID, "nn_sync", nn_sync(NULL));
  return NULL;
}

static void threads_and_counters(void) {
  NnTensor *x = make(backend, NN_DTYPE_F32, INTS(1), REALS(0));
  pthread_t threads[4];
  FAILS(INVALID, "nn_flush", nn_flush(NULL));
  for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, work, x) == 0);
  for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
  CHECK(strstr(nn_last_error(), "nn_flush"));
  OK(nn_flush(backend));
  OK(nn_sync(backend));
  HOLDS(x, 200);

  uint64_t relus = 0;
  int32_t has;
  OK(nn_counters(backend, note_relus, &relus));
  CHECK(relus == 200 && counter("kernels") >= 400 && counter("kernels.tanh") == 0);
  CHECK(counter("bytes_in_use") > 0 && counter("bytes_pooled") > 0);
  OK(nn_trim(backend));
  CHECK(counter("bytes_pooled") == 0);
  OK(nn_has_kernel(backend, "relu", NN_DTYPE_F32, &has));
  CHECK(has == 1);
  OK(nn_has_kernel(backend, "exp", NN_DTYPE_I32, &has));
  CHECK(has == 0);
}

static void note_opening(void *user, int32_t level, const char *message) {
  *(int *)user += level == NN_LOG_DEBUG && strstr(message, "opened cpu");
}

static void logs(void) {
  int heard = 0;
  const int32_t levels[] = {NN_LOG_WARN, NN_LOG_DEBUG, 0};
  for (int i = 0; i < 3; i++) {
    NnBackend *opened;
    OK(nn_set_log(note_opening, &heard, levels[i]));
    OK(nn_open("cpu", &opened));
    nn_backend_free(opened);
    CHECK(heard == (i > 0));
  }
  OK(nn_set_log(NULL, NULL, NN_LOG_WARN));
}

int main(void) {
  OK(nn_open("cpu", &backend));
  discovery();
  threads_and_counters();
  logs();
  return finish(backend);
}
