// Lists and calls the own operation of examples/c-custom-plugin. It prints the list.

#include "check.h"

int main(void) {
  NnBackend *acme, *cpu;
  OK(nn_open("acme", &acme));
  OK(nn_open("cpu", &cpu));
  const char *name = "acme.distances", *json;
  OK(nn_custom_operations(cpu, &json));
  CHECK(strcmp(json, "[]") == 0);
  OK(nn_custom_operations(acme, &json));
  puts(json);

  int32_t has;
  CHECK(nn_has_kernel(acme, name, NN_DTYPE_F32, &has) == NN_OK && has);
  CHECK(nn_has_kernel(acme, name, NN_DTYPE_F64, &has) == NN_OK && !has);
  CHECK(nn_has_kernel(cpu, name, NN_DTYPE_F32, &has) == NN_OK && !has);
  uint64_t count;
  CHECK(nn_counter(acme, "kernels.acme.distances", &count) == NN_OK && count == 0);

  NnTensor *a = make(acme, NN_DTYPE_F32, INTS(2, 2), REALS(0, 0, 3, 4)), **y = keep();
  OK(nn_call(NULL, name, TENSORS(a, a), NULL, 0, y, 1));
  HOLDS(*y, 0, 5, 5, 0);
  OK(nn_call(acme, name, TENSORS(a, a), TEXTS("p=1", "factor=10"), y, 1));
  HOLDS(*y, 0, 57, 57, 0);
  CHECK(nn_counter(acme, "kernels.acme.distances", &count) == NN_OK && count == 2);

  NnTensor *other = make(cpu, NN_DTYPE_F32, INTS(1, 2), REALS(1, 2)), *two[] = {NULL, NULL};
  FAILS(INVALID, "acme.distances: p must be from 1 to 6", nn_call(NULL, name, TENSORS(a, a), TEXTS("p=0"), y, 1));
  FAILS(INVALID, "acme.distances: b is missing", nn_call(NULL, name, TENSORS(a), NULL, 0, y, 1));
  FAILS(INVALID, "acme.distances has 1 outputs", nn_call(NULL, name, TENSORS(a, a), NULL, 0, two, 2));
  FAILS(INVALID, "backend is NULL", nn_call(NULL, name, NULL, 0, NULL, 0, two, 1));
  FAILS(INVALID, "no operation \"custom\"", nn_call(acme, "custom", TENSORS(a), NULL, 0, two, 1));
  FAILS(UNSUPPORTED, "are acme.distances", nn_call(acme, "acme.other", TENSORS(a), NULL, 0, two, 1));
  FAILS(UNSUPPORTED, "no fallback", nn_call(NULL, name, TENSORS(other, other), NULL, 0, two, 1));
  HOLDS(*y, 0, 57, 57, 0);

  nn_backend_free(cpu);
  return finish(acme);
}
