// Trains a network to tell three spirals apart, on the backend that NN_BACKEND names or the best.
//
//   cc train.c $(pkg-config --cflags --libs nn) -lm -o train
//   ./train [STEPS]

#include <inttypes.h>
#include <math.h>
#include <nn.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 300, CLASSES = 3, HIDDEN = 32 };

static void check(NnResult result) {
  if (result == NN_OK) return;
  fprintf(stderr, "train: %s\n", nn_last_error());
  exit(1);
}

// A tensor that is learned, with its gradient and Adam's two moments.
typedef struct Parameter {
  NnTensor *value, *gradient, *m, *v;
} Parameter;

static Parameter parameter(NnBackend *backend, const int64_t *shape, size_t rank, uint64_t seed) {
  Parameter p;
  NnRandomOptions options = NN_RANDOM_DEFAULTS;
  options.distribution = NN_DISTRIBUTION_NORMAL;
  options.p2 = 0.5;
  check(nn_random(backend, shape, rank, seed, NN_DTYPE_F32, &options, &p.value));
  check(nn_zeros_like(p.value, &p.gradient));
  check(nn_zeros_like(p.value, &p.m));
  check(nn_zeros_like(p.value, &p.v));
  return p;
}

static void free_all(NnTensor *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) nn_tensor_free(tensors[i]);
}

// The test points lie between the training points.
static void spirals(NnBackend *backend, double shift, NnTensor **x, NnTensor **labels) {
  float points[POINTS][2];
  int64_t classes[POINTS];
  for (int i = 0; i < POINTS; i++) {
    classes[i] = i % CLASSES;
    double radius = 0.1 + (i + shift * CLASSES) / POINTS;
    double angle = 5 * radius + 2.094 * (i % CLASSES);
    points[i][0] = (float)(radius * cos(angle));
    points[i][1] = (float)(radius * sin(angle));
  }
  const int64_t shape[] = {POINTS, 2};
  check(nn_tensor_new(backend, NN_DTYPE_F32, shape, 2, points, sizeof points, x));
  check(nn_tensor_new(backend, NN_DTYPE_I64, shape, 1, classes, sizeof classes, labels));
}

enum { W1, B1, W2, B2, PARAMETERS };

static void forward(const Parameter *p, const NnTensor *x, NnTensor **hidden, NnTensor **logits) {
  check(nn_linear(x, p[W1].value, p[B1].value, NULL, NN_ACTIVATION_RELU, hidden, NULL));
  check(nn_linear(*hidden, p[W2].value, p[B2].value, NULL, NN_ACTIVATION_IDENTITY, logits, NULL));
}

// One step on all the points. It gives the loss.
static NnTensor *train_step(Parameter *p, const NnTensor *x, const NnTensor *labels) {
  NnTensor *hidden, *logits, *loss, *dlogits, *dhidden;
  forward(p, x, &hidden, &logits);
  check(nn_cross_entropy(logits, labels, NULL, NULL, &loss, &dlogits));

  check(nn_zeros_like(hidden, &dhidden));
  check(nn_linear_backward_into(hidden, p[W2].value, dlogits, dhidden, 0, p[W2].gradient, 0,
                                p[B2].gradient, 0));
  check(nn_activation_backward_into(hidden, dhidden, NN_ACTIVATION_RELU, dhidden, 0));
  check(nn_linear_backward_into(x, NULL, dhidden, NULL, 0, p[W1].gradient, 0, p[B1].gradient, 0));
  for (int i = 0; i < PARAMETERS; i++)
    check(nn_adam_update(p[i].value, p[i].gradient, p[i].m, p[i].v, 0, NULL));
  free_all((NnTensor *[]){hidden, logits, dlogits, dhidden}, 4);
  return loss;
}

// The first step is recorded, and the others replay it. Only reading the loss waits for the device.
static void train(NnBackend *backend, Parameter *p, NnTensor *x, NnTensor *labels, int steps) {
  NnGraph *graph = NULL;
  NnVariable *rate, *v_scale;
  check(nn_variable_new(0, &rate));
  check(nn_variable_new(0, &v_scale));
  for (int step = 1; step <= steps; step++) {
    NnTensor *loss;
    check(nn_variable_set(rate, 0.03 / (1 - pow(0.9, step))));
    check(nn_variable_set(v_scale, 1 / (1 - pow(0.999, step))));
    if (graph) {
      check(nn_graph_run(graph, NULL, 0, &loss, 1));
    } else {
      check(nn_record_begin(NULL, backend, NULL, NULL, 0));
      check(nn_record_vary("rate", rate)); // Adam takes these in place of its arguments.
      check(nn_record_vary("v_scale", v_scale));
      loss = train_step(p, x, labels);
      check(nn_record_finish(&loss, 1, &graph));
    }
    if (step == 1 || step % 50 == 0) {
      float value;
      check(nn_tensor_read(loss, &value, sizeof value));
      printf("step %d: loss %.4f\n", step, value);
    }
    nn_tensor_free(loss);
  }
  nn_graph_free(graph);
  nn_variable_free(rate);
  nn_variable_free(v_scale);
}

static double accuracy(const Parameter *p, const NnTensor *x, const NnTensor *labels) {
  NnTensor *hidden, *logits, *guesses, *right, *total;
  int64_t count;
  forward(p, x, &hidden, &logits);
  check(nn_argmax(logits, -1, 0, &guesses));
  check(nn_eq(guesses, labels, &right));
  check(nn_sum(right, NULL, 0, 0, &total));
  check(nn_tensor_read(total, &count, sizeof count));
  free_all((NnTensor *[]){hidden, logits, guesses, right, total}, 5);
  return (double)count / POINTS;
}

int main(int argc, char **argv) {
  int steps = argc > 1 ? atoi(argv[1]) : 200;
  NnBackend *backend;
  NnDeviceInfo device;
  check(nn_open(NULL, &backend));
  check(nn_backend_device(backend, &device, sizeof device));
  printf("backend: %s (%s)\n", device.backend, device.name);

  NnTensor *x, *labels, *test_x, *test_labels;
  spirals(backend, 0, &x, &labels);
  spirals(backend, 0.5, &test_x, &test_labels);
  const int64_t first[] = {HIDDEN, 2}, second[] = {CLASSES, HIDDEN};
  Parameter p[PARAMETERS] = {parameter(backend, first, 2, 1), parameter(backend, first, 1, 2),
                             parameter(backend, second, 2, 3), parameter(backend, second, 1, 4)};

  train(backend, p, x, labels, steps);
  printf("accuracy: %.3f\n", accuracy(p, test_x, test_labels));

  uint64_t kernels, fallbacks;
  check(nn_counter(backend, "kernels", &kernels));
  check(nn_counter(backend, "fallbacks", &fallbacks));
  printf("kernels: %" PRIu64 "\nfallbacks: %" PRIu64 "\n", kernels, fallbacks);

  for (int i = 0; i < PARAMETERS; i++)
    free_all((NnTensor *[]){p[i].value, p[i].gradient, p[i].m, p[i].v}, 4);
  free_all((NnTensor *[]){x, labels, test_x, test_labels}, 4);
  nn_backend_free(backend);
  return 0;
}
