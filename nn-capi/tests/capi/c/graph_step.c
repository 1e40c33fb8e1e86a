// A training step is replayed on the backend that NN_BACKEND names, beside the same step in eager
// calls. It has chains to fuse, a product of constants, and four numbers that vary. This prints
// what the replays added to the counters.

#include "check.h"

enum { BATCH = 8, WIDTH = 6, REPLAYS = 20 };

static NnBackend *backend;
static NnTensor *mix[2];

typedef struct Model {
  NnTensor *w[2], *m[2], *v[2];
} Model;

typedef struct Numbers {
  double rate, v_scale, gain;
  uint64_t offset;
} Numbers;

static Numbers numbers_of(int step) {
  double rate = 0.02 / step / (1 - pow(0.9, step)), v_scale = 1 / (1 - pow(0.999, step));
  return (Numbers){rate, v_scale, 1 + 0.05 * step, 12u * (unsigned)step};
}

static NnTensor *normal(int64_t rows, uint64_t seed) {
  NnRandomOptions options = NN_RANDOM_DEFAULTS;
  options.distribution = NN_DISTRIBUTION_NORMAL;
  options.p2 = 0.5;
  NnTensor **y = keep();
  OK(nn_random(backend, INTS(rows, WIDTH), seed, NN_DTYPE_F32, &options, y));
  return *y;
}

static Model model(void) {
  Model made;
  for (int i = 0; i < 2; i++) {
    NnTensor **m = keep(), **v = keep();
    made.w[i] = normal(WIDTH, 1u + (unsigned)i);
    OK(nn_zeros_like(made.w[i], m));
    OK(nn_zeros_like(made.w[i], v));
    made.m[i] = *m, made.v[i] = *v;
  }
  return made;
}

// The tensors within a step, which its end frees.
static NnTensor *made[64];
static size_t made_count;
#define NEW(name, function, ...)                                                                   \
  OK(function(__VA_ARGS__, &made[made_count]));                                                    \
  NnTensor *name = made[made_count++]

// It gives the loss.
static NnTensor *step(Model *model, const NnTensor *x, const NnTensor *target, const NnTensor *gain,
                      Numbers numbers) {
  NnRandomOptions dropout = NN_RANDOM_DEFAULTS;
  dropout.distribution = NN_DISTRIBUTION_BERNOULLI;
  dropout.p1 = 0.8;
  dropout.offset = numbers.offset;
  NEW(mask, nn_random, backend, INTS(BATCH, WIDTH), 7, NN_DTYPE_F32, &dropout);
  NEW(before, nn_matmul, x, model->w[0]);
  NEW(active, nn_relu, before);
  NEW(dropped, nn_mul, active, mask);
  NEW(hidden, nn_mul, dropped, gain);
  NEW(y, nn_matmul, hidden, model->w[1]);

  NEW(shift, nn_matmul, mix[0], mix[1]);
  NEW(shifted, nn_add, target, shift);
  NEW(opposite, nn_neg, shifted);
  NEW(error, nn_add, y, opposite);
  NEW(squares, nn_mul, error, error);
  NnTensor *loss;
  OK(nn_mean(squares, NULL, 0, 0, &loss));

  NEW(dy, nn_mul_scalar, error, 2.0 / (BATCH * WIDTH));
  NEW(hidden_t, nn_transpose, hidden);
  NEW(w_t, nn_transpose, model->w[1]);
  NEW(x_t, nn_transpose, x);
  NEW(dw1, nn_matmul, hidden_t, dy);
  NEW(dhidden, nn_matmul, dy, w_t);
  NEW(ddropped, nn_mul, dhidden, gain);
  NEW(dactive, nn_mul, ddropped, mask);
  NEW(dbefore, nn_activation_backward, active, dactive, NN_ACTIVATION_RELU);
  NEW(dw0, nn_matmul, x_t, dbefore);

  NnAdamOptions adam = NN_ADAM_DEFAULTS;
  adam.v_scale = numbers.v_scale;
  adam.eps = 1e-3;
  OK(nn_adam_update(model->w[0], dw0, model->m[0], model->v[0], numbers.rate, &adam));
  OK(nn_adam_update(model->w[1], dw1, model->m[1], model->v[1], numbers.rate, &adam));
  while (made_count) nn_tensor_free(made[--made_count]);
  return loss;
}

static NnVariable *rate, *v_scale, *gain, *offset;

static void set_variables(Numbers numbers) {
  OK(nn_variable_set(rate, numbers.rate));
  OK(nn_variable_set(v_scale, numbers.v_scale));
  OK(nn_variable_set(gain, numbers.gain));
  OK(nn_variable_set_u64(offset, numbers.offset));
}

static NnGraph *record(Model *model, const NnTensor *const *inputs, NnTensor **loss) {
  NnRecorder *recorder;
  NnTensor *own[2], *gain_now;
  NnGraph *graph;
  OK(nn_recorder_new(TENSORS(mix[0], mix[1]), NULL, &recorder));
  OK(nn_record_begin(recorder, NULL, inputs, own, 2));
  OK(nn_record_vary("rate", rate));
  OK(nn_record_vary("v_scale", v_scale));
  OK(nn_record_vary("offset", offset));
  OK(nn_variable_tensor(gain, backend, NN_DTYPE_F32, &gain_now));
  *loss = step(model, own[0], own[1], gain_now, (Numbers){0, 1, 0, 0});
  nn_tensor_free(gain_now);
  OK(nn_record_finish(loss, 1, &graph));
  nn_tensor_free(own[0]);
  nn_tensor_free(own[1]);
  nn_recorder_free(recorder);
  return graph;
}

static const char *const COUNTERS[] = {
    "kernels",     "fallbacks",         "kernels.matmul",      "kernels.relu",
    "kernels.neg", "kernels.pointwise", "kernels.adam_update", "fallbacks.adam_update"};
enum { COUNTER_COUNT = sizeof COUNTERS / sizeof *COUNTERS };

static void add_counters(int64_t *totals, int sign) {
  for (size_t i = 0; i < COUNTER_COUNT; i++) {
    uint64_t value;
    OK(nn_counter(backend, COUNTERS[i], &value));
    totals[i] += sign * (int64_t)value;
  }
}

int main(void) {
  OK(nn_open(NULL, &backend));
  NnVariable **variables[] = {&rate, &v_scale, &gain, &offset};
  for (int i = 0; i < 4; i++) OK(nn_variable_new(0, variables[i]));
  mix[0] = normal(BATCH, 3), mix[1] = normal(WIDTH, 4);
  Model eager = model(), replayed = model(), untrained = model();
  NnGraph *graph = NULL;
  int64_t totals[COUNTER_COUNT] = {0};

  for (int at = 1; at <= 1 + REPLAYS; at++) {
    Numbers numbers = numbers_of(at);
    uint64_t seed = 100u + (unsigned)at;
    const NnTensor *inputs[] = {normal(BATCH, seed), normal(BATCH, 2 * seed)};
    NnTensor **gain_now = keep(), **want = keep(), **got = keep();
    OK(nn_full(backend, NULL, 0, numbers.gain, NN_DTYPE_F32, gain_now));
    *want = step(&eager, inputs[0], inputs[1], *gain_now, numbers);

    set_variables(numbers);
    if (graph) {
      add_counters(totals, -1);
      OK(nn_graph_run(graph, inputs, 2, got, 1));
      add_counters(totals, 1);
    } else {
      graph = record(&replayed, inputs, got);
    }
    CHECK(matches(*got, *want, 1e-5, 0));
  }

  for (int i = 0; i < 2; i++) {
    CHECK(matches(replayed.w[i], eager.w[i], 1e-5, 1e-6));
    CHECK(matches(replayed.m[i], eager.m[i], 1e-5, 1e-6));
    CHECK(matches(replayed.v[i], eager.v[i], 1e-5, 1e-8));
    double *trained = elements(replayed.w[i]), *first = elements(untrained.w[i]);
    CHECK(fabs(trained[0] - first[0]) > 1e-3);
    free(trained);
    free(first);
  }
  for (size_t i = 0; i < COUNTER_COUNT; i++) printf("%s: %ld\n", COUNTERS[i], (long)totals[i]);
  nn_graph_free(graph);
  for (int i = 0; i < 4; i++) nn_variable_free(*variables[i]);
  return finish(backend);
}
