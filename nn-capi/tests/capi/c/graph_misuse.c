// Each misuse of a recording or a graph is an error that says what to do, and nothing is lost.

#include "check.h"
#include <pthread.h>

static NnBackend *backend, *other;
static NnTensor *x;
static NnGraph *graph;

// Starts a recording, and gives what stands for x.
static NnTensor *begin(const NnRecorder *recorder) {
  NnTensor **own = keep();
  OK(nn_record_begin(recorder, backend, (const NnTensor *[]){x}, own, 1));
  return *own;
}

static void beginnings(void) {
  NnRecorder *recorder;
  NnTensor *own[2] = {x, x};
  FAILS(INVALID, "no pass \"fuze\", only ", nn_recorder_new(NULL, 0, "dead,fuze", &recorder));
  FAILS(INVALID, "constants[1] is NULL", nn_recorder_new(TENSORS(x, NULL), NULL, &recorder));
  const NnTensor *inputs[] = {x, NULL};
  FAILS(INVALID, "inputs[1] is NULL", nn_record_begin(NULL, NULL, inputs, own, 2));
  CHECK(!recorder && !own[0] && !own[1]);
  FAILS(INVALID, "stand_ins is NULL", nn_record_begin(NULL, NULL, inputs, NULL, 1));
  FAILS(INVALID, "one backend", nn_record_begin(NULL, other, inputs, own, 1));
  FAILS(INVALID, "not recording", nn_record_finish(NULL, 0, &graph));

  begin(NULL);
  FAILS(INVALID, "nn_record_cancel", nn_record_begin(NULL, backend, NULL, NULL, 0));
  FAILS(INVALID, "is NULL", nn_record_finish(NULL, 0, NULL));
  HOLDS(x, 1, 2);
  begin(NULL);
  FAILS(INVALID, "outputs[0] is NULL", nn_record_finish((NnTensor *[]){NULL}, 1, &graph));
  begin(NULL);
  nn_record_cancel();
  nn_record_cancel();
  HOLDS(x, 1, 2);
}

// None of these spoils the recording.
static void refusals_while_recording(void) {
  float values[2];
  NnTensor *y, *none, *elsewhere = make(other, NN_DTYPE_F32, INTS(2), REALS(1, 2));
  NnTensor *w = make(backend, NN_DTYPE_F32, INTS(2), REALS(3, 4));
  struct DLManagedTensorVersioned *managed, *refused;
  OK(nn_to_dlpack(w, &managed));
  NnTensor *own = begin(NULL);
  FAILS(INVALID, "while recording", nn_tensor_read(own, values, sizeof values));
  FAILS(INVALID, "while recording", nn_tensor_write(own, (float[]){0, 0}, sizeof values));
  FAILS(INVALID, "while recording", nn_tensor_new(backend, NN_DTYPE_U8, NULL, 0, "", 1, &none));
  FAILS(INVALID, "while recording", nn_tensor_to(own, other, &none));
  FAILS(INVALID, "exported while recording", nn_to_dlpack(own, &refused));
  FAILS(INVALID, "while recording", nn_from_dlpack(backend, managed, &none));
  FAILS(INVALID, "one backend", nn_neg(elsewhere, &none));
  FAILS(INVALID, "elements of input 0", nn_neg(x, &none));
  OK(nn_mul(own, w, &y));
  OK(nn_record_finish(&y, 1, &graph));
  nn_tensor_free(y);
  OK(nn_from_dlpack(backend, managed, keep()));
  HOLDS(kept[kept_count - 1], 3, 4);

  begin(NULL);
  FAILS(INVALID, "while recording", nn_graph_run(graph, TENSORS(w), &none, 1));
  nn_record_cancel();
  OK(nn_graph_run(graph, TENSORS(w), &y, 1));
  HOLDS(y, 9, 16);
  nn_tensor_free(y);
  nn_graph_free(graph);
}

static void leftovers(void) {
  NnTensor **kept_on = keep(), **y = keep(), *gone;
  OK(nn_exp(begin(NULL), kept_on));
  OK(nn_neg(*kept_on, y));
  FAILS(STALE, "f32[2] that exp made", nn_record_finish(y, 1, &graph));
  CHECK(!graph && strstr(nn_last_error(), "call nn_tensor_free"));
  HOLDS(*y, -exp(1), -exp(2));

  OK(nn_neg(begin(NULL), y = keep()));
  OK(nn_tensor_share(*y, keep()));
  FAILS(STALE, "that very handle", nn_record_finish(y, 1, &graph));

  OK(nn_copy(x, &gone));
  OK(nn_add(begin(NULL), gone, y = keep()));
  nn_tensor_free(gone);
  FAILS(STALE, "Keep the tensors from before", nn_record_finish(y, 1, &graph));
}

static void bad_runs(void) {
  NnRecorder *recorder;
  NnTensor *constant = make(backend, NN_DTYPE_F32, INTS(2), REALS(5, 5));
  NnTensor *total, **first = keep(), *y[2] = {x, x};
  OK(nn_zeros_like(x, &total));
  OK(nn_recorder_new(TENSORS(constant), NULL, &recorder));
  NnTensor *own = begin(recorder);
  FAILS(INVALID, "constants", nn_neg_into(own, constant, 0));
  OK(nn_mul_into(own, constant, total, 1));
  OK(nn_neg(total, first));
  OK(nn_record_finish(first, 1, &graph));
  nn_recorder_free(recorder);

  const char *text;
  FAILS(INVALID, "gives 1 outputs, not 2", nn_graph_run(graph, TENSORS(x), y, 2));
  CHECK(!y[0] && !y[1]);
  FAILS(INVALID, "gives 1 outputs, not 0", nn_graph_time(graph, TENSORS(x), NULL, 0));
  FAILS(INVALID, "outputs is NULL", nn_graph_run(graph, TENSORS(x), NULL, 1));
  FAILS(INVALID, "takes 1 inputs, not 2", nn_graph_run(graph, TENSORS(x, x), y, 1));
  FAILS(INVALID, "inputs is NULL", nn_graph_run(graph, NULL, 1, y, 1));
  FAILS(INVALID, "inputs[0] is NULL", nn_graph_run(graph, TENSORS(NULL), y, 1));
  FAILS(INVALID, "limit", nn_graph_run(graph, (const NnTensor *[]){x}, (size_t)-1, y, 1));
  NnTensor *longer = make(backend, NN_DTYPE_F32, INTS(3), REALS(1, 2, 3));
  NnTensor *wider = make(backend, NN_DTYPE_F64, INTS(2), REALS(1, 2));
  NnTensor *elsewhere = make(other, NN_DTYPE_F32, INTS(2), REALS(1, 2));
  FAILS(SHAPE, "must be [2]", nn_graph_run(graph, TENSORS(longer), y, 1));
  FAILS(DTYPE, "must be f32", nn_graph_run(graph, TENSORS(wider), y, 1));
  FAILS(INVALID, "separately opened", nn_graph_run(graph, TENSORS(elsewhere), y, 1));
  FAILS(INVALID, "NN_LISTING_", nn_graph_listing(graph, 4, &text));
  HOLDS(total, 5, 10);

  OK(nn_neg_into(constant, constant, 0));
  FAILS(STALE, "has been written", nn_graph_run(graph, TENSORS(x), y, 1));
  HOLDS(total, 5, 10);
  nn_graph_free(graph);

  OK(nn_add(begin(NULL), total, first = keep()));
  OK(nn_record_finish(first, 1, &graph));
  nn_tensor_free(total);
  FAILS(STALE, "has been dropped", nn_graph_run(graph, TENSORS(x), y, 1));
  nn_graph_free(graph);
}

static void bad_variables(void) {
  NnVariable *one;
  NnTensor *none, **y = keep();
  OK(nn_variable_new(1, &one));
  FAILS(INVALID, "not recording", nn_record_vary("rate", one));
  FAILS(INVALID, "NN_DTYPE_", nn_variable_tensor(one, backend, 99, &none));

  NnTensor *own = begin(NULL);
  FAILS(INVALID, "does not vary", nn_record_vary("rate", NULL));
  OK(nn_record_vary("rat", one));
  FAILS(INVALID, "\"rat\" was to vary", nn_record_vary("rat", NULL));
  OK(nn_record_vary("start", one));
  FAILS(INVALID, "a view's start cannot vary", nn_slice(own, 0, 0, 1, 1, &none));
  OK(nn_record_vary("keepdim", one));
  FAILS(INVALID, "keepdim cannot vary", nn_sum(own, NULL, 0, 0, &none));
  nn_record_cancel();

  // b is an input and no parameter, so its number would have stayed.
  own = begin(NULL);
  OK(nn_record_vary("b", one));
  OK(nn_mul_scalar(own, 2, y));
  FAILS(INVALID, "use nn_variable_tensor", nn_record_finish(y, 1, &graph));
  nn_variable_free(one);
}

static void *meddle(void *made) {
  NnGraph *none;
  FAILS(INVALID, "not recording", nn_record_finish(NULL, 0, &none));
  FAILS(INVALID, "not recording", nn_record_vary("rate", NULL));
  nn_record_cancel();
  HOLDS(made, -1, -2);
  return NULL;
}

static void *overwrite(void *made) {
  OK(nn_full_into(7, made, 0));
  return NULL;
}

static void *end_while_recording(void *unused) {
  OK(nn_neg(begin(NULL), keep()));
  return unused;
}

static void on_another_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, function, argument) && !pthread_join(thread, NULL));
}

static void other_threads(void) {
  NnTensor **y = keep();
  OK(nn_neg(begin(NULL), y));
  on_another_thread(meddle, *y);
  on_another_thread(end_while_recording, NULL);
  OK(nn_record_finish(y, 1, &graph));
  nn_graph_free(graph);

  OK(nn_neg(begin(NULL), y = keep()));
  on_another_thread(overwrite, *y);
  FAILS(INVALID, "a call that was not recorded", nn_record_finish(y, 1, &graph));
}

int main(void) {
  OK(nn_open("reference", &backend));
  OK(nn_open("reference", &other));
  x = make(backend, NN_DTYPE_F32, INTS(2), REALS(1, 2));
  beginnings();
  refusals_while_recording();
  leftovers();
  bad_runs();
  bad_variables();
  other_threads();
  nn_backend_free(other);
  // The process may end while it records.
  begin(NULL);
  return finish(backend);
}
