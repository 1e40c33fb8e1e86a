// Graphs that are used rightly: runs, passes, constants, listings, variables and threads.

#include "check.h"
#include <pthread.h>

static NnBackend *backend;

#define PAIR(a, b) make(backend, NN_DTYPE_F32, INTS(2), REALS(a, b))

// Ends the recording with y as its output, which is then kept.
static NnGraph *graph_of(NnTensor *y) {
  NnGraph *graph;
  OK(nn_record_finish(&y, 1, &graph));
  *keep() = y;
  return graph;
}

// relu(x * (w + w)), beside a call that nothing needs.
static NnGraph *record(const NnRecorder *recorder, const NnTensor *w) {
  const NnTensor *first = PAIR(-1, 2);
  NnTensor **x = keep(), *twice, *product, *unused, *y;
  OK(nn_record_begin(recorder, NULL, &first, x, 1));
  OK(nn_add(w, w, &twice));
  OK(nn_mul(*x, twice, &product));
  OK(nn_exp(product, &unused));
  OK(nn_relu(product, &y));
  nn_tensor_free(twice), nn_tensor_free(product), nn_tensor_free(unused);
  return graph_of(y);
}

// Runs a graph that has one output, and one input unless x is NULL.
static NnTensor *run(const NnGraph *graph, const NnTensor *x) {
  NnTensor **y = keep();
  OK(nn_graph_run(graph, &x, x != NULL, y, 1));
  return *y;
}

static int lists(const NnGraph *graph, uint32_t flags, const char *part) {
  const char *text;
  OK(nn_graph_listing(graph, flags, &text));
  return strstr(text, part) != NULL;
}

static void runs_and_listings(void) {
  NnTensor *w = PAIR(1, 10);
  NnGraph *graph = record(NULL, w);
  HOLDS(kept[kept_count - 1], 0, 40);
  NnTensor *earlier = run(graph, PAIR(3, 4));
  OK(nn_neg_into(w, w, 0));
  HOLDS(run(graph, PAIR(-5, 4)), 10, 0);
  HOLDS(earlier, 6, 80);

  const char *before;
  OK(nn_graph_listing(graph, 0, &before));
  CHECK(lists(graph, NN_LISTING_RECORDED, "= exp(") && !lists(graph, 0, "exp"));
  CHECK(lists(graph, NN_LISTING_DOT, "digraph") && !lists(graph, NN_LISTING_DOT, "exp"));
  CHECK(lists(graph, NN_LISTING_DOT | NN_LISTING_RECORDED, "label=\"exp"));
  NnTensor **timed = keep();
  OK(nn_graph_time(graph, TENSORS(PAIR(1, -1)), timed, 1));
  HOLDS(*timed, 0, 20);
  CHECK(lists(graph, 0, "  # ") && strstr(before, "return ") && !strstr(before, "  # "));

  // One array can hold the input and take the output.
  NnTensor *both = PAIR(-2, 0);
  OK(nn_graph_run(graph, (const NnTensor *const *)&both, 1, &both, 1));
  HOLDS(*keep() = both, 4, 0);
  nn_graph_free(graph);
}

static void passes_and_constants(void) {
  const char *passes[] = {"", " dead, ", "fold,dead"};
  for (int i = 0; i < 3; i++) {
    NnRecorder *recorder;
    NnTensor *ones = PAIR(1, 1), *w;
    OK(nn_copy(ones, &w));
    OK(nn_recorder_new(TENSORS(w), passes[i], &recorder));
    NnGraph *graph = record(recorder, w);
    nn_recorder_free(recorder);
    nn_tensor_free(w);
    CHECK(lists(graph, 0, "= exp(") == (i < 1) && lists(graph, 0, "= add(") == (i < 2));
    HOLDS(run(graph, PAIR(3, -4)), 6, 0);
    nn_graph_free(graph);
  }
}

static void variables(void) {
  NnVariable *number, *start;
  NnTensor *y, *scale, *x = PAIR(1, 2);
  OK(nn_variable_new(2, &number));
  OK(nn_variable_new(0, &start));

  OK(nn_record_begin(NULL, backend, NULL, NULL, 0));
  OK(nn_variable_tensor(number, backend, NN_DTYPE_F32, &scale));
  OK(nn_mul(x, scale, &y));
  nn_tensor_free(scale);
  NnGraph *scaled = graph_of(y);
  HOLDS(y, 2, 4);

  // Only the first call takes the variable.
  NnTensor *low;
  OK(nn_record_begin(NULL, backend, NULL, NULL, 0));
  OK(nn_record_vary("max", number));
  OK(nn_clamp(x, NN_NONE, NN_NONE, &low));
  OK(nn_record_vary("max", NULL));
  OK(nn_clamp(low, 0.25, 1.5, &y));
  nn_tensor_free(low);
  NnGraph *clamped = graph_of(y);
  HOLDS(y, 1, 1.5);
  CHECK(lists(clamped, NN_LISTING_RECORDED, "max~2"));

  // A required parameter can be left out of a call by name.
  y = NULL;
  OK(nn_record_begin(NULL, backend, NULL, NULL, 0));
  OK(nn_record_vary("seed", number));
  OK(nn_call(backend, "random", NULL, 0, TEXTS("shape=4"), &y, 1));
  NnGraph *drawn = graph_of(y);

  NnTensor *cache = make(backend, NN_DTYPE_F32, INTS(5), REALS(0, 0, 0, 0, 0));
  NnGraph *appended;
  OK(nn_record_begin(NULL, backend, NULL, NULL, 0));
  OK(nn_record_vary("start", start));
  OK(nn_slice_assign(cache, x, 0, 99, 1));
  OK(nn_record_finish(NULL, 0, &appended));
  OK(nn_variable_set(start, 3));
  OK(nn_graph_run(appended, NULL, 0, NULL, 0));
  HOLDS(cache, 1, 2, 0, 1, 2);
  OK(nn_variable_set(start, 4));
  FAILS(SHAPE, "slice_assign", nn_graph_run(appended, NULL, 0, NULL, 0));
  OK(nn_variable_set(start, 0.5));
  FAILS(INVALID, "start must be", nn_graph_run(appended, NULL, 0, NULL, 0));
  HOLDS(cache, 1, 2, 0, 1, 2);

  NnTensor **want = keep();
  OK(nn_variable_set_u64(number, UINT64_MAX - 1));
  OK(nn_random(backend, INTS(4), UINT64_MAX - 1, NN_DTYPE_F32, NULL, want));
  CHECK(matches(run(drawn, NULL), *want, 0, 0));

  OK(nn_variable_set(number, 0.5));
  nn_variable_free(number), nn_variable_free(start);
  HOLDS(run(scaled, NULL), 0.5, 1);
  HOLDS(run(clamped, NULL), 0.5, 0.5);
  nn_graph_free(scaled), nn_graph_free(clamped), nn_graph_free(drawn), nn_graph_free(appended);
}

enum { THREADS = 4, RUNS = 50 };

typedef struct Runner {
  const NnGraph *graph;
  const NnTensor *x;
  double want;
} Runner;

static void *run_often(void *argument) {
  const Runner *runner = argument;
  for (int i = 0; i < RUNS; i++) {
    NnTensor *y;
    OK((i % 10 ? nn_graph_run : nn_graph_time)(runner->graph, &runner->x, 1, &y, 1));
    HOLDS(y, runner->want, 0);
    CHECK(lists(runner->graph, 0, "return"));
    nn_tensor_free(y);
  }
  return NULL;
}

// Each run also counts itself. This thread records meanwhile, which the others do not notice.
static void threads_share_a_graph(void) {
  NnTensor *count = PAIR(0, 0), **x = keep(), *y;
  const NnTensor *first = PAIR(0, 0);
  OK(nn_record_begin(NULL, NULL, &first, x, 1));
  OK(nn_add_scalar_into(count, 1, count, 0));
  OK(nn_relu(*x, &y));
  NnGraph *graph = graph_of(y);

  Runner runners[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) runners[i] = (Runner){graph, PAIR(i + 1, -1), i + 1};
  OK(nn_record_begin(NULL, backend, NULL, NULL, 0));
  for (int i = 0; i < THREADS; i++)
    CHECK(!pthread_create(&threads[i], NULL, run_often, &runners[i]));
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
  NnGraph *empty;
  OK(nn_record_finish(NULL, 0, &empty));
  CHECK(!lists(empty, NN_LISTING_RECORDED, " = "));
  HOLDS(count, 1 + THREADS * RUNS, 1 + THREADS * RUNS);
  nn_graph_free(graph), nn_graph_free(empty);
}

int main(void) {
  OK(nn_open("cpu", &backend));
  runs_and_listings();
  passes_and_constants();
  variables();
  threads_share_a_graph();
  return finish(backend);
}
