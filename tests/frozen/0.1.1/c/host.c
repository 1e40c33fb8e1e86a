// A program of API 1.1. It records a product with a constant and a plugin's own operation, and
// replays them on other values.

#include "nn.h"
#include <stdio.h>
#include <stdlib.h>

static void ok(NnResult result) {
  if (result == NN_OK) return;
  fprintf(stderr, "%s\n", nn_last_error());
  exit(1);
}

static NnTensor *matrix(NnBackend *backend, int64_t rows, int64_t columns, const float *values) {
  NnTensor *made;
  const int64_t shape[] = {rows, columns};
  const size_t bytes = (size_t)(rows * columns) * sizeof *values;
  ok(nn_tensor_new(backend, NN_DTYPE_F32, shape, 2, values, bytes, &made));
  return made;
}

int main(void) {
  NnBackend *backend;
  ok(nn_open("frozen", &backend));
  const float values[] = {1, 2, 3, 4, 5, 6};
  const NnTensor *w = matrix(backend, 2, 3, values), *first = matrix(backend, 1, 2, values);
  const NnTensor *second = matrix(backend, 1, 2, values + 2);

  NnRecorder *recorder;
  NnGraph *graph;
  NnTensor *x, *product, *y = NULL;
  ok(nn_recorder_new(&w, 1, NULL, &recorder));
  ok(nn_record_begin(recorder, NULL, &first, &x, 1));
  ok(nn_matmul(x, w, &product));
  ok(nn_call(NULL, "frozen.scale", (const NnTensor *[]){product}, 1, (const char *[]){"by=10"}, 1, &y, 1));
  nn_tensor_free(product);
  nn_tensor_free(x);
  ok(nn_record_finish(&y, 1, &graph));
  nn_tensor_free(y);

  float got[3];
  y = NULL;
  ok(nn_graph_run(graph, &second, 1, &y, 1));
  ok(nn_tensor_read(y, got, sizeof got));
  printf("%g %g %g\n", got[0], got[1], got[2]);
  nn_graph_free(graph);
  nn_recorder_free(recorder);
  return 0;
}
