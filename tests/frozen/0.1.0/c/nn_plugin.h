// nn_plugin.h: all that a backend of nn needs. It links to nothing.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// A plugin is a shared library that exports nn_plugin_entry, and a manifest that names it. The
// entry gives a table of rows, each a kernel for one operation and dtype.
//
// - Zero is the easy default. With no memory slots and no row flags, a kernel gets row-major
//   arrays in host memory that overlap nothing, and has only to fill its outputs.
// - No operation is required: the host composes a missing one, or falls back to another backend.
// - The host has validated every shape, dtype and parameter. Kernels check only index values.
// - No exception or longjmp may leave a function of the table. Whoever allocates, frees.
// - Structs that begin with their size can grow at the end in a later minor, where zero keeps the
//   old meaning. Arrays carry the size of their elements. Numbers are never reused.
// - The host never unloads a library.
// - Later versions may take any name that begins with nn_, Nn or NN_.
//
// This file is generated from the crate nn-plugin-api; make changes there.

#ifndef NN_PLUGIN_H
#define NN_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define NN_PLUGIN_EXPORT __declspec(dllexport)
#else
#define NN_PLUGIN_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

// ---- The boundary -------------------------------------------------------------------------------

// A host and a plugin work together exactly when their major versions are equal.
#define NN_ABI_MAJOR 1

// The host never sends a plugin anything from a later minor than the plugin states.
#define NN_ABI_MINOR 1

// The most axes that a view can have.
#define NN_MAX_RANK 8

// Log level: something failed.
#define NN_LOG_ERROR 1

// Log level: something works worse than the user expects.
#define NN_LOG_WARN 2

// Log level: a choice worth knowing, such as the device.
#define NN_LOG_INFO 3

// Log level: detail for the plugin's author.
#define NN_LOG_DEBUG 4

// Row flag: the kernel takes any strides. Without it every view is row-major and gapless,
// with broadcasts made real. A view's offset can be non-zero either way.
#define NN_ROW_STRIDED 1

// Row flag: the kernel applies each output's factor. Without it every factor is 0.
#define NN_ROW_ACCUMULATE 2

// Row flag: an output may be exactly the same view as an input. Without it, that happens only
// for the operands that an operation updates. Apart from these two cases, the memory from an
// output's first element to its last holds no part of another operand.
#define NN_ROW_IN_PLACE 4

// Row flag: the inputs of elementwise operations may be immediate scalars.
#define NN_ROW_SCALARS 8

// Row flag: beside f32 activations, matmul's b and linear's w may be f16 or bf16.
#define NN_ROW_HALF_WEIGHTS 16

// Operand kind: an optional input that was left out, or an output that nobody wants.
#define NN_ABSENT 0

// Operand kind: a view of a buffer.
#define NN_VIEW 1

// Operand kind: an immediate scalar.
#define NN_SCALAR 2

// Device feature: SIMD instructions, or subgroup operations on a GPU.
#define NN_ACCELERATES_SIMD 1

// Device feature: matrix products run on a tuned kernel, a vendor library or matrix units.
#define NN_ACCELERATES_MATMUL 2

// Device feature: convolutions do.
#define NN_ACCELERATES_CONVOLUTION 4

// Device feature: the hardware converts or computes f16.
#define NN_ACCELERATES_F16 8

// Device feature: the hardware computes f64.
#define NN_ACCELERATES_F64 16

// Device feature: the hardware computes 64-bit integers.
#define NN_ACCELERATES_I64 32

// NN_OK or one of the five failures. An unknown value counts as NN_INTERNAL.
typedef int32_t NnStatus;

// What the host offers. It lasts as long as the process.
typedef struct NnHost {
  // The size of this struct in bytes.
  size_t size;
  // The host's NN_ABI_MAJOR.
  uint32_t abi_major;
  // The host's NN_ABI_MINOR.
  uint32_t abi_minor;
  // Logs a NUL-terminated UTF-8 message at an NN_LOG_ level, from any thread.
  void (*log)(uint32_t level, const char *message);
} NnHost;

// A strided window on a buffer, counted in elements. This struct never grows.
//
// Element (i, j, ...) is number offset + i * strides[0] + j * strides[1] + ... of the buffer.
// A bool is one byte: read any non-zero byte as true, and write 0 or 1.
typedef struct NnView {
  // What the plugin's alloc returned. With no memory slots, an address in host memory,
  // aligned for the dtype.
  void *buffer;
  // An NN_DTYPE_ value.
  uint32_t dtype;
  // Zero.
  uint32_t reserved;
  // Where the first element is.
  int64_t offset;
  // How many entries of shape and strides count, from 0 to NN_MAX_RANK.
  int64_t rank;
  // The lengths. An input can be empty; an output never is.
  int64_t shape[NN_MAX_RANK];
  // Never negative. No two elements of an output share a place. The stride of an axis of
  // length 1 means nothing.
  int64_t strides[NN_MAX_RANK];
} NnView;

// One input or output of a call.
typedef struct NnOperand {
  // NN_ABSENT, NN_VIEW or NN_SCALAR.
  uint32_t kind;
  // Zero.
  uint32_t reserved;
  // For a scalar: its dtype, the shape that it stands for, zero strides and no buffer.
  struct NnView view;
  // A scalar's value: one element of view.dtype in the first bytes. Beside f16 and bf16
  // tensors, a scalar is f32.
  uint64_t scalar;
  // For a float output: store factor * old + result. With 0, do not read the old contents.
  double factor;
} NnOperand;

// One step of a program. It defines the value whose number is its position in the list.
typedef struct NnInstruction {
  // An NN_CODE_ value.
  uint32_t code;
  // The dtype of the value that it defines.
  uint32_t dtype;
  // The numbers of earlier values, as many as the code takes, and then zeros.
  uint32_t args[3];
  // Zero.
  uint32_t reserved;
  // What the code says, or zero.
  uint64_t immediate;
} NnInstruction;

// A list of instructions with no branch or loop. This struct never grows.
typedef struct NnCode {
  // The instructions, NnProgram.instruction_size bytes apart.
  const struct NnInstruction *instructions;
  // How many there are.
  size_t count;
  // For each output of the call, the number of the value that it takes.
  const uint32_t *results;
} NnCode;

// A checked program for pointwise or pointwise_reduce. A user's text never gets this far.
typedef struct NnProgram {
  // The size of this struct in bytes.
  size_t size;
  // Within one context, equal ids mean equal programs and operand dtypes: a key for caches.
  uint64_t id;
  // The distance between instructions in bytes.
  size_t instruction_size;
  // How many of the call's inputs are tensors. The weights follow them, as scalars.
  size_t tensor_count;
  // How many weights there are.
  size_t weight_count;
  // Gives one element's results. They have the outputs' dtypes, with f32 for f16 and bf16.
  struct NnCode body;
  // For a reduction: gives the first accumulators, which have the dtypes of the results.
  struct NnCode init;
  // For a reduction with n outputs: gives the next accumulators. Its inputs 0 to n-1 are the
  // accumulators, and n to 2n-1 are a later element's results or a later part's accumulators.
  // It is associative but need not commute, and init need not be neutral: fold in order,
  // and start only the first part from init.
  struct NnCode combine;
} NnProgram;

// One validated call. It and all that it points to, buffers aside, last until the kernel returns.
typedef struct NnCall {
  // The size of this struct in bytes.
  size_t size;
  // An NN_OP_ value, so that one function can serve several rows.
  uint32_t op;
  // The dtype of the row.
  uint32_t dtype;
  // The inputs, in the order that the operation lists them. Use nn_input.
  const struct NnOperand *inputs;
  // How many inputs there are. Those past the count are absent.
  size_t input_count;
  // The outputs. Use nn_output.
  const struct NnOperand *outputs;
  // How many outputs there are. Those past the count are absent.
  size_t output_count;
  // The distance between operands in bytes.
  size_t operand_size;
  // The operation's parameter struct, or null where it has none. Axes are never negative.
  // Fields past its struct_size count as zero: read one that a later minor added with
  // NN_FIELD.
  const void *params;
  // The program, or null for an operation that takes none.
  const struct NnProgram *program;
} NnCall;

// Where a failing call leaves its message. Never null, and valid until that call returns.
// This struct never grows.
typedef struct NnError {
  // The first argument of set.
  void *sink;
  // Copies a NUL-terminated UTF-8 message. Call it on the thread of the failing call.
  void (*set)(void *sink, const char *message);
} NnError;

// A kernel for one operation and dtype. The host ignores rows and flags that it does not know.
typedef struct NnRow {
  // An NN_OP_ value.
  uint32_t op;
  // An NN_DTYPE_ value. Each operation names the operand that it is compared with.
  uint32_t dtype;
  // NN_ROW_ flags. With 0, the host does the most.
  uint32_t flags;
  // Computes or queues the call. It must check index values, and touch no memory for a bad
  // one. It reports that as NN_INVALID: at once, or from the next read or sync.
  NnStatus (*kernel)(void *context, const struct NnCall *call, const struct NnError *error);
} NnRow;

// A device that a plugin can open. Zero means unknown, or no preference.
typedef struct NnDevice {
  // The size of this struct in bytes.
  size_t size;
  // A name for people, or null.
  const char *name;
  // The driver and its version, or null.
  const char *driver;
  // An NN_DEVICE_ value.
  uint32_t kind;
  // Zero.
  uint32_t reserved;
  // The device's memory in bytes.
  uint64_t memory;
  // The most bytes that one alloc can give.
  uint64_t largest_buffer;
  // The host rounds the sizes that it gives to alloc up to a multiple of this.
  uint64_t alignment;
  // NN_ACCELERATES_ flags.
  uint64_t accelerates;
  // The axes of [batch, channels, height, width] from the largest stride to the smallest, in
  // the order that is fastest here: {0, 2, 3, 1} is channels-last.
  uint32_t image_order[4];
  // The same for convolution weights, [outputs, inputs, height, width].
  uint32_t weight_order[4];
} NnDevice;

// Where list_devices puts its answer. It lasts until that call returns, and never grows.
typedef struct NnDeviceList {
  // The first argument of add.
  void *sink;
  // Copies one record and its strings.
  void (*add)(void *sink, const struct NnDevice *device);
} NnDeviceList;

// One setting for open. Log the keys that you do not know, and go on.
typedef struct NnOption {
  // Such as "threads". NUL-terminated UTF-8.
  const char *key;
  // Such as "4". NUL-terminated UTF-8.
  const char *value;
} NnOption;

// Temporary memory from the host's pool, where it is reused and counted. This struct never grows.
//
// Call these only inside a kernel, on its thread. take may call the plugin's own alloc and
// free before it returns.
typedef struct NnScratch {
  // The first argument of both functions.
  void *pool;
  // Gives a buffer of at least bytes with arbitrary contents, or null when memory is out.
  // Host memory is aligned to 64 bytes.
  void *(*take)(void *pool, uint64_t bytes);
  // Returns a buffer, before the kernel that took it returns. Queued work may still use it.
  void (*give)(void *pool, void *buffer);
} NnScratch;

// What open is asked for. It lasts until open returns; a copy of scratch, until close.
typedef struct NnOpen {
  // The size of this struct in bytes.
  size_t size;
  // The device's position in list_devices.
  size_t device;
  // The settings.
  const struct NnOption *options;
  // How many settings there are.
  size_t option_count;
  // The distance between settings in bytes.
  size_t option_size;
  // The host's allocator for temporary memory.
  struct NnScratch scratch;
} NnOpen;

// A plugin's table. It and all that it points to last as long as the process, and never change.
//
// Any function may be null. A context is one in-order queue: the host calls it from any thread,
// one call at a time, and separate contexts run side by side.
typedef struct NnPlugin {
  // The size of this struct in bytes. Fields past it count as zero.
  size_t size;
  // NN_ABI_MAJOR.
  uint32_t abi_major;
  // The minor that the kernels were written for, at most NN_ABI_MINOR. A newer header alone is
  // no reason to raise it.
  uint32_t abi_minor;
  // The backend's name: ASCII letters, digits, '_' and '-'. Required.
  const char *name;
  // The kernels.
  const struct NnRow *rows;
  // How many rows there are.
  size_t row_count;
  // The distance between rows in bytes.
  size_t row_size;
  // The plugin's own version, or null.
  const char *version;
  // Where it can work, such as "linux,macos,windows". Null means anywhere.
  const char *platforms;
  // Among devices of one kind, auto takes the plugin with the highest priority.
  int32_t priority;
  // The best NN_DEVICE_ kind that it may find. With 0, auto never picks this plugin.
  uint32_t device_kind;
  // Adds each device to list, always in the same order. Where there
  // is none, fail with a message that says why. Any thread may call it. Null means one device.
  NnStatus (*list_devices)(const struct NnDeviceList *list, const struct NnError *error);
  // Makes a context. Any thread may call it. Without it, the context is null.
  NnStatus (*open)(const struct NnOpen *request, void **context, const struct NnError *error);
  // Ends a context, after all its buffers were freed. Work may still be queued.
  void (*close)(void *context);
  // Makes a buffer of bytes, never 0, with arbitrary contents. The handle must not be null.
  //
  // alloc, free, write, read and sync come all or none. With none, buffers are host
  // memory that the host owns, and a kernel has finished when it returns.
  NnStatus (*alloc)(void *context, uint64_t bytes, void **buffer, const struct NnError *error);
  // Gives up a buffer. Queued work may still use it.
  void (*free)(void *context, void *buffer);
  // Stores bytes at the byte offset, after all queued work. Neither need be aligned.
  // It has consumed source when it returns.
  NnStatus (*write)(void *context,
                    void *buffer,
                    uint64_t offset,
                    const void *source,
                    uint64_t bytes,
                    const struct NnError *error);
  // Does what sync does, and then fetches bytes from the byte offset. Here
  // NN_OUT_OF_MEMORY means only that this call lacked room: report queued work that ran out
  // of memory as NN_INTERNAL, or the host takes its results for good.
  NnStatus (*read)(void *context,
                   void *buffer,
                   uint64_t offset,
                   void *target,
                   uint64_t bytes,
                   const struct NnError *error);
  // Waits for all queued work. It reports a failure of that work once, naming the operation.
  NnStatus (*sync)(void *context, const struct NnError *error);
  // Starts the queued work without waiting for it. A failure counts as one of that work.
  NnStatus (*flush)(void *context, const struct NnError *error);
  // Says whether the row's kernel would serve this call: NN_OK or NN_UNSUPPORTED. The
  // call's buffers are null. Without it, the answer is yes.
  NnStatus (*supports)(void *context, const struct NnCall *call);
  // Gives the static table of the extension with this NN_EXTENSION_ name, or null.
  const void *(*extension)(const char *name);
} NnPlugin;

// Where a context puts its counters. It lasts until that call returns, and never grows.
typedef struct NnCounterList {
  // The first argument of add.
  void *sink;
  // Copies one counter.
  void (*add)(void *sink, const char *name, uint64_t value);
} NnCounterList;

// The extension NN_EXTENSION_COUNTERS: what a context has done so far.
typedef struct NnCounters {
  // Adds each counter to list. "dispatches" counts the kernels launched on the device.
  void (*read)(void *context, const struct NnCounterList *list);
} NnCounters;

// The extension NN_EXTENSION_TRIM.
typedef struct NnTrim {
  // Gives up the memory that the context keeps only for speed.
  void (*trim)(void *context);
} NnTrim;

// Where a context puts its timings. It lasts until that call returns, and never grows.
typedef struct NnTimingList {
  // The first argument of add.
  void *sink;
  // Copies one kernel's NN_OP_ value, its label, and its start and length in nanoseconds of
  // the device's clock.
  void (*add)(void *sink, uint32_t op, const char *label, uint64_t start, uint64_t length);
} NnTimingList;

// The extension NN_EXTENSION_TIMESTAMPS: how long queued work took on the device.
typedef struct NnTimestamps {
  // Starts (1) or stops (0) timing. NN_UNSUPPORTED means that this device cannot.
  NnStatus (*enable)(void *context, uint32_t on, const struct NnError *error);
  // Comes right after sync. Adds each kernel timed since the last drain to list.
  NnStatus (*drain)(void *context, const struct NnTimingList *list, const struct NnError *error);
} NnTimestamps;

// Success.
#define NN_OK 0

// The kernel does not serve this call and wrote nothing. The host computes it another way.
#define NN_UNSUPPORTED 1

// Memory ran out and nothing was written. The host may free memory and repeat the call.
#define NN_OUT_OF_MEMORY 2

// The caller's fault, such as an index out of range or a bad option.
#define NN_INVALID 3

// The device is gone for good. The host only frees buffers and closes the context after this.
#define NN_DEVICE_LOST 4

// Any other failure.
#define NN_INTERNAL 5

// The names that NnPlugin.extension is asked for. A change to an extension gets a new name.
#define NN_EXTENSION_COUNTERS "nn.counters.1"
#define NN_EXTENSION_TRIM "nn.trim.1"
#define NN_EXTENSION_TIMESTAMPS "nn.timestamps.1"

// The one export. It touches no device, may be called many times from any thread, and always gives
// the same table. The host's table is never null.
NN_PLUGIN_EXPORT const NnPlugin *nn_plugin_entry(const NnHost *host);

// ---- Helpers ------------------------------------------------------------------------------------

// The minor that your kernels were written for. It is 1 in every version of this header, so that a
// rebuild cannot make a plugin accept a parameter that it ignores. Define it before the #include
// once the kernels handle, or decline, all that a later minor adds.
#ifndef NN_PLUGIN_MINOR
#define NN_PLUGIN_MINOR 1
#endif
#if NN_PLUGIN_MINOR > NN_ABI_MINOR
#error "NN_PLUGIN_MINOR needs a newer nn_plugin.h"
#endif

// The start of an NnPlugin's initializer in C, for an array of rows.
#define NN_PLUGIN(backend_name, row_array)                                                         \
  .size = sizeof(NnPlugin), .abi_major = NN_ABI_MAJOR, .abi_minor = NN_PLUGIN_MINOR,               \
  .name = (backend_name), .rows = (row_array),                                                     \
  .row_count = sizeof(row_array) / sizeof(NnRow), .row_size = sizeof(NnRow)

// An operand of a list, or null where it is absent.
static inline const NnOperand *nn_operand(const NnCall *call, const NnOperand *list, size_t count,
                                          size_t index) {
  if (index >= count) return NULL;
  list = (const NnOperand *)(const void *)((const char *)list + index * call->operand_size);
  return list->kind == NN_ABSENT ? NULL : list;
}

// An input, or null where it is absent.
static inline const NnOperand *nn_input(const NnCall *call, size_t index) {
  return nn_operand(call, call->inputs, call->input_count, index);
}

// An output, or null where nobody wants it.
static inline const NnOperand *nn_output(const NnCall *call, size_t index) {
  return nn_operand(call, call->outputs, call->output_count, index);
}

// The number of an operand's elements.
static inline int64_t nn_count(const NnOperand *operand) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < operand->view.rank; axis++) count *= operand->view.shape[axis];
  return count;
}

// The address of the first element of a view in host memory: NN_DATA(float, nn_input(call, 0)).
#define NN_DATA(type, operand) ((type *)(operand)->view.buffer + (operand)->view.offset)

// Leaves a message and gives the status: return nn_fail(error, NN_INVALID, "no such row").
static inline NnStatus nn_fail(const NnError *error, NnStatus status, const char *message) {
  error->set(error->sink, message);
  return status;
}

// ---- Enums --------------------------------------------------------------------------------------

// IEEE single precision.
#define NN_DTYPE_F32 1
// IEEE double precision.
#define NN_DTYPE_F64 2
// IEEE half precision.
#define NN_DTYPE_F16 3
// The upper 16 bits of an f32.
#define NN_DTYPE_BF16 4
// Signed, 8 bits.
#define NN_DTYPE_I8 5
// Signed, 16 bits.
#define NN_DTYPE_I16 6
// Signed, 32 bits.
#define NN_DTYPE_I32 7
// Signed, 64 bits.
#define NN_DTYPE_I64 8
// Unsigned, 8 bits.
#define NN_DTYPE_U8 9
// Unsigned, 16 bits.
#define NN_DTYPE_U16 10
// Unsigned, 32 bits.
#define NN_DTYPE_U32 11
// Unsigned, 64 bits.
#define NN_DTYPE_U64 12
// One byte, 0 or 1.
#define NN_DTYPE_BOOL 13

// p1 + u * (p2 - p1), kept below p2.
#define NN_DISTRIBUTION_UNIFORM 0
// Mean p1 and deviation p2. Two draws (u, v) give p1 + p2 * r * cos(t) and then p1 + p2 * r *
// sin(t), where r = sqrt(-2 * log(1 - u)) and t = 2 * pi * v.
#define NN_DISTRIBUTION_NORMAL 1
// 1 where u < p1, and otherwise 0.
#define NN_DISTRIBUTION_BERNOULLI 2

// x.
#define NN_ACTIVATION_IDENTITY 0
// max(x, 0). Its gradient is computed from the output.
#define NN_ACTIVATION_RELU 1
// x kept within 0 and 6. Its gradient is computed from the output.
#define NN_ACTIVATION_RELU6 2
// tanh(x). Its gradient is computed from the output.
#define NN_ACTIVATION_TANH 3
// 1 / (1 + exp(-x)). Its gradient is computed from the output.
#define NN_ACTIVATION_SIGMOID 4
// x * sigmoid(x). Its gradient is computed from the input.
#define NN_ACTIVATION_SILU 5
// The exact GELU. Its gradient is computed from the input.
#define NN_ACTIVATION_GELU 6
// The tanh approximation of GELU. Its gradient is computed from the input.
#define NN_ACTIVATION_GELU_TANH 7

// Divides their sum by the number of rows that count. The mean of no rows is 0.
#define NN_REDUCTION_MEAN 0
// Adds them.
#define NN_REDUCTION_SUM 1
// Keeps them apart.
#define NN_REDUCTION_NONE 2

// Output i takes input floor(i * in / out), in exact arithmetic.
#define NN_INTERPOLATION_NEAREST 0
// Output i takes input floor((i + 0.5) * in / out), in exact arithmetic.
#define NN_INTERPOLATION_NEAREST_EXACT 1
// Linear along each axis.
#define NN_INTERPOLATION_BILINEAR 2

// The host's processor.
#define NN_DEVICE_CPU 1
// A GPU interface that the host's processor emulates.
#define NN_DEVICE_SOFTWARE_GPU 2
// A GPU that shares the host's memory.
#define NN_DEVICE_INTEGRATED 3
// A GPU with memory of its own.
#define NN_DEVICE_DISCRETE 4
// Any other accelerator.
#define NN_DEVICE_ACCELERATOR 5

// Entry i of indices or labels in host memory, which have rank 1 and are i32 or i64.
static inline int64_t nn_index(const NnOperand *indices, int64_t i) {
  i *= indices->view.strides[0];
  if (indices->view.dtype == NN_DTYPE_I32) return NN_DATA(int32_t, indices)[i];
  return NN_DATA(int64_t, indices)[i];
}

// ---- Operations ---------------------------------------------------------------------------------
//
// Each reads "(inputs) -> outputs with parameters, by the operand whose dtype picks the row".
// An operand marked ? can be absent. An output with an input's name is that input, updated in
// place. The shapes are those that a kernel sees. f16 and bf16 compute in f32; without rows for
// them, the host casts to f32 and back.

// () -> y with NnFullParams, by y.
// Every element is value.
#define NN_OP_FULL 1

// () -> y with NnArangeParams, by y.
// y[i] = start + i * step, with y of rank 1.
#define NN_OP_ARANGE 2

// () -> y with NnRandomParams, by y.
// Philox4x32-10, keyed by the low and high word of seed. Element i, in row-major order, takes word
// i % 4 of the block whose counter is (low, high, 0, 0) of offset + i / 4. Its draw is u = (word
// >> 8) / 2^24.
#define NN_OP_RANDOM 3

// (x) -> y, by x.
// y = x, bit for bit. In this and every elementwise operation, all operands have one shape.
#define NN_OP_COPY 8

// (x) -> y with NnCastParams, by x.
// x in y's dtype. Floats round to nearest even. A float becomes an integer by truncating and
// saturating, with 0 for NaN. Integers wrap. Anything but zero is true.
#define NN_OP_CAST 9

// (x...) -> y with NnAxisParams, by x.
// The inputs, one after another along axis.
#define NN_OP_CAT 10

// (target, source) -> target with NnSliceAssignParams, by target.
// The part of target from start along axis becomes scale * part + source. With scale 0 the part is
// not read.
#define NN_OP_SLICE_ASSIGN 11

// (x) -> y, by x.
// -x. Integers wrap, here and below.
#define NN_OP_NEG 12

// (x) -> y, by x.
// The magnitude of x.
#define NN_OP_ABS 13

// (x) -> y, by x.
// -1, 0 or 1. NaN gives 0.
#define NN_OP_SIGN 14

// (x) -> y, by x.
// The square root.
#define NN_OP_SQRT 15

// (x) -> y, by x.
// 1 / sqrt(x).
#define NN_OP_RSQRT 16

// (x) -> y, by x.
// e to the power x.
#define NN_OP_EXP 17

// (x) -> y, by x.
// The natural logarithm.
#define NN_OP_LOG 18

// (x) -> y, by x.
// log(1 + x), accurate near 0.
#define NN_OP_LOG1P 19

// (x) -> y, by x.
// The sine.
#define NN_OP_SIN 20

// (x) -> y, by x.
// The cosine.
#define NN_OP_COS 21

// (x) -> y, by x.
// The arc tangent.
#define NN_OP_ATAN 22

// (x) -> y, by x.
// The hyperbolic tangent.
#define NN_OP_TANH 23

// (x) -> y, by x.
// 1 / (1 + exp(-x)).
#define NN_OP_SIGMOID 24

// (x) -> y, by x.
// The error function.
#define NN_OP_ERF 25

// (x) -> y, by x.
// Rounds down.
#define NN_OP_FLOOR 26

// (x) -> y, by x.
// Rounds up.
#define NN_OP_CEIL 27

// (x) -> y, by x.
// Rounds to the nearest integer, and halves to the even one.
#define NN_OP_ROUND 28

// (x) -> y, by x.
// Whether x is NaN, as bool.
#define NN_OP_ISNAN 29

// (x) -> y, by x.
// max(x, 0). NaN stays NaN.
#define NN_OP_RELU 30

// (x) -> y, by x.
// x kept within 0 and 6. NaN stays NaN.
#define NN_OP_RELU6 31

// (x) -> y, by x.
// x * sigmoid(x).
#define NN_OP_SILU 32

// (x) -> y, by x.
// x / 2 * (1 + erf(x / sqrt(2))).
#define NN_OP_GELU 33

// (x) -> y, by x.
// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))).
#define NN_OP_GELU_TANH 34

// (x) -> y with NnClampParams, by x.
// minimum(maximum(x, min), max). A kernel always gets both bounds.
#define NN_OP_CLAMP 35

// (a, b) -> y, by a.
// a + b. For bools, or.
#define NN_OP_ADD 36

// (a, b) -> y, by a.
// a - b.
#define NN_OP_SUB 37

// (a, b) -> y, by a.
// a * b. For bools, and.
#define NN_OP_MUL 38

// (a, b) -> y, by a.
// a / b. Integers truncate, and give 0 where b is 0.
#define NN_OP_DIV 39

// (a, b) -> y, by a.
// C's pow. An integer to a negative power is 0, unless it is 1 or -1.
#define NN_OP_POW 40

// (a, b) -> y, by a.
// The smaller one, or NaN if either is.
#define NN_OP_MINIMUM 41

// (a, b) -> y, by a.
// The larger one, or NaN if either is.
#define NN_OP_MAXIMUM 42

// (a, b) -> y, by a.
// a == b, as bool.
#define NN_OP_EQ 43

// (a, b) -> y, by a.
// a != b, as bool.
#define NN_OP_NE 44

// (a, b) -> y, by a.
// a < b, as bool.
#define NN_OP_LT 45

// (a, b) -> y, by a.
// a <= b, as bool.
#define NN_OP_LE 46

// (a, b) -> y, by a.
// a > b, as bool.
#define NN_OP_GT 47

// (a, b) -> y, by a.
// a >= b, as bool.
#define NN_OP_GE 48

// (condition, a, b) -> y, by a.
// a where the bool condition holds, and otherwise b.
#define NN_OP_WHERE 49

// (x, mask) -> y with NnMaskedFillParams, by x.
// value where the bool mask holds, and otherwise x.
#define NN_OP_MASKED_FILL 50

// (saved, dy) -> dx with NnActivationBackwardParams, by saved.
// dy times the slope of the activation kind, which says whether saved is its input or its output.
// relu gives 0 where saved <= 0, and relu6 also where saved >= 6.
#define NN_OP_ACTIVATION_BACKWARD 51

// (x) -> y with NnReduceParams, by x.
// The sum over axes, as i64 for bools. In every reduction the kernel's y has x's rank, with length
// 1 on those axes, and axes is sorted and explicit.
#define NN_OP_SUM 52

// (x) -> y with NnReduceParams, by x.
// The sum of the magnitudes.
#define NN_OP_SUM_ABS 53

// (x) -> y with NnReduceParams, by x.
// The mean. Integers are summed in 64 bits and the quotient truncates. The mean of nothing is NaN,
// or 0 for integers.
#define NN_OP_MEAN 54

// (x) -> y with NnReduceParams, by x.
// The largest element, or NaN if there is one. x is never empty.
#define NN_OP_MAX 55

// (x) -> y with NnReduceParams, by x.
// The smallest element, or NaN if there is one. x is never empty.
#define NN_OP_MIN 56

// (x) -> y with NnVarParams, by x.
// The sum of the squared distances from the mean, over max(count - correction, 0).
#define NN_OP_VAR 57

// (x) -> y with NnArgReduceParams, by x.
// Where the first NaN is, or else the first largest element. x is [outer, length, inner] and y is
// [outer, inner], of i64.
#define NN_OP_ARGMAX 58

// (x) -> y with NnArgReduceParams, by x.
// Where the first NaN is, or else the first smallest element. Shapes as for argmax.
#define NN_OP_ARGMIN 59

// (a, b) -> y, by a.
// [batch, m, k] times [batch, k, n], where k can be 0. For a strided row, batch stands for zero or
// more axes, the same in all three operands.
#define NN_OP_MATMUL 60

// (x, w, b?, residual?) -> y, pre? with NnLinearParams, by x.
// pre = x * transpose(w) + b + residual and y = activation(pre). x is [rows, in], w is [out, in],
// b is [out], and the others are [rows, out].
#define NN_OP_LINEAR 61

// (x?, w?, dy) -> dx?, dw?, db?, by dy.
// The gradients of linear without its activation, in its shapes. w is there if dx is, and x is
// there if dw is.
#define NN_OP_LINEAR_BACKWARD 62

// (x) -> y with NnAxisParams, by x.
// exp(x) / sum(exp(x)) along the middle axis of [outer, length, inner], the shape of all operands
// here and in the next three.
#define NN_OP_SOFTMAX 63

// (x) -> y with NnAxisParams, by x.
// The logarithm of softmax.
#define NN_OP_LOG_SOFTMAX 64

// (y, dy) -> dx with NnAxisParams, by y.
// y * (dy - sum(y * dy)).
#define NN_OP_SOFTMAX_BACKWARD 65

// (y, dy) -> dx with NnAxisParams, by y.
// dy - exp(y) * sum(dy).
#define NN_OP_LOG_SOFTMAX_BACKWARD 66

// (logp, labels) -> loss with NnNllLossParams, by logp.
// A row's loss is -scale * logp[row, label]. In every loss, the scores are [rows, columns], labels
// (i32 or i64) and weights are [rows], and loss has rank 0, or is [rows] with no reduction. It is
// f32 for f16 and bf16.
#define NN_OP_NLL_LOSS 67

// (labels, dy) -> dx with NnNllLossBackwardParams, by dy.
// The gradient of nll_loss, [rows, classes]. dy has the loss's shape.
#define NN_OP_NLL_LOSS_BACKWARD 68

// (logits, labels, weights?) -> loss, dlogits? with NnCrossEntropyParams, by logits.
// A row's loss is -weight * log_softmax(logits)[label]. dlogits is the gradient of the loss, or of
// the sum of the rows' losses.
#define NN_OP_CROSS_ENTROPY 69

// (out, target, weights?) -> loss, dout? with NnMseParams, by out.
// A row's loss is weight * mean((out - target)^2). dout is the gradient, as above.
#define NN_OP_MSE 70

// (x, gamma?, beta?) -> y, mean, rstd with NnLayerNormParams, by x.
// y = (x - mean) * rstd * gamma + beta for each row, with rstd = 1 / sqrt(var + eps) of the biased
// variance. x and y are [rows, width], gamma and beta [width], and mean and rstd [rows]. In all
// norms the statistics are f32 for f16 and bf16.
#define NN_OP_LAYER_NORM 71

// (x, dy, mean, rstd, gamma?) -> dx, dgamma?, dbeta?, by x.
// The gradients of layer_norm, in its shapes.
#define NN_OP_LAYER_NORM_BACKWARD 72

// (x, gamma?, beta?, running_mean?, running_var?) -> y, mean, rstd, running_mean?, running_var?
// with NnBatchNormParams, by x.
// Normalizes each channel of [batch, channels, rest] and applies the activation. All other
// operands are [channels]. In training, mean and rstd are the batch's, of the biased variance, and
// the running statistics move by momentum toward its mean and unbiased variance. Otherwise mean
// and rstd come from the running statistics, which stay as they are. Those come both or neither.
#define NN_OP_BATCH_NORM 73

// (x, dy, mean, rstd, gamma?) -> dx, dgamma?, dbeta? with NnBatchNormBackwardParams, by x.
// The gradients of batch_norm without its activation, in its shapes.
#define NN_OP_BATCH_NORM_BACKWARD 74

// (x, w, b?, residual?) -> y with NnConv2dParams, by x.
// activation(correlation(x, w) + b + residual). x is [batch, in, height, width], w is [out, in /
// groups, rows, columns], b is [out], and residual has y's shape.
#define NN_OP_CONV2D 75

// (x?, w?, dy) -> dx?, dw?, db? with NnConv2dParams, by dy.
// The gradients of conv2d without its activation. w is there if dx is, and x if dw is.
#define NN_OP_CONV2D_BACKWARD 76

// (x) -> y with NnPool2dParams, by x.
// The largest element of each window of [batch, channels, height, width], or NaN if there is one.
// Every window holds an element.
#define NN_OP_MAX_POOL2D 77

// (x, dy) -> dx with NnPool2dParams, by x.
// Each dy goes to its window's first NaN, or else its first largest element.
#define NN_OP_MAX_POOL2D_BACKWARD 78

// (x) -> y with NnPool2dParams, by x.
// The mean of each window. The part that hangs over the padded image never counts.
#define NN_OP_AVG_POOL2D 79

// (x?, dy) -> dx with NnPool2dParams, by dy.
// The gradient of avg_pool2d. x only lends dx its shape, and a kernel finds it absent.
#define NN_OP_AVG_POOL2D_BACKWARD 80

// (x) -> y with NnUpsample2dParams, by x.
// Resizes the last two axes of [batch, channels, height, width].
#define NN_OP_UPSAMPLE2D 81

// (x?, dy) -> dx with NnUpsample2dParams, by dy.
// The gradient of upsample2d. x only lends dx its shape, and a kernel finds it absent.
#define NN_OP_UPSAMPLE2D_BACKWARD 82

// (table, indices) -> y, by table.
// y[i] = table[indices[i]]. table is [rows, width], indices [count] of i32 or i64, and y [count,
// width].
#define NN_OP_GATHER_ROWS 83

// (table, indices, rows) -> table, by table.
// table[indices[i]] += rows[i], in the shapes of gather_rows. Repeated indices add up.
#define NN_OP_SCATTER_ADD_ROWS 84

// (p, g, v) -> p, v with NnSgdParams, by p.
// v = momentum * v - lr * scale * g, and then p += v. All operands have one shape.
#define NN_OP_SGD_UPDATE 85

// (p, g, m, v) -> p, m, v with NnAdamParams, by p.
// With h = scale * g + l2 * p: m = beta1 * m + (1 - beta1) * h, v = beta2 * v + (1 - beta2) * h^2,
// and then p = decay * p - rate * m / (sqrt(v_scale * v) + eps). All operands have one shape.
#define NN_OP_ADAM_UPDATE 86

// (q, k, v, mask?) -> y, lse with NnAttentionParams, by q.
// softmax(scale * q * transpose(k) + mask) * v. q is [batch, heads, queries, width], k is [batch,
// groups, keys, width], v is [batch, groups, keys, value_width], and head h uses group h / (heads
// / groups). mask is [batch, heads, queries, keys]: bool, where true attends, or of q's dtype. A
// causal query i sees the keys up to i + keys - queries. lse is each query's log-sum-exp, [batch,
// heads, queries], and f32 for f16 and bf16. A query that sees no key gives zeros, and an lse of
// minus infinity.
#define NN_OP_ATTENTION 87

// (q, k, v, dy, mask?, y?, lse?) -> dq, dk, dv with NnAttentionParams, by q.
// The gradients of attention, in its shapes. A kernel always gets y and lse.
#define NN_OP_ATTENTION_BACKWARD 88

// (x...) -> y..., by y.
// Runs the program's body for each element. The inputs are the tensors, in the outputs' shape and
// of any dtypes, and then the weights, which are scalars whatever the row's flags say. All of an
// element's inputs are read before any of its outputs is written.
#define NN_OP_POINTWISE 89

// (x...) -> y... with NnReduceParams, by y.
// Runs the body for each element and folds the results along axes, in row-major order. The inputs
// are as for pointwise, with at least one tensor, and then one f64 scalar for each output, alpha,
// by which a float result is multiplied. The outputs keep the axes as 1.
#define NN_OP_POINTWISE_REDUCE 90

// ---- Parameters ---------------------------------------------------------------------------------
//
// The defaults are what callers get; a kernel finds every field filled in.

// A number that a later minor added to a parameter struct, or 0 where the host is older.
#define NN_FIELD(params, field)                                                                    \
  ((size_t)((const char *)&(params)->field - (const char *)(params)) < (params)->struct_size       \
       ? (params)->field                                                                           \
       : 0)

// A shape or a list of axes.
typedef struct NnList {
  int64_t count;
  int64_t values[NN_MAX_RANK];
} NnList;

#define NN_NUMBER_NONE 0
#define NN_NUMBER_SIGNED 1
#define NN_NUMBER_UNSIGNED 2
#define NN_NUMBER_REAL 3

// A number, or none. One that goes with an integer or bool tensor is an integer in its range.
typedef struct NnNumber {
  // An NN_NUMBER_ value.
  int64_t kind;
  // The nearest double, whatever the kind.
  double real;
  // The exact value of a signed number, or the bits of an unsigned one.
  int64_t integer;
} NnNumber;

typedef struct NnFullParams {
  size_t struct_size;
  // The result's shape.
  NnList shape;
  // The value of every element.
  NnNumber value;
  // The result's dtype. The default is f32. An NN_DTYPE_ value.
  int64_t dtype;
} NnFullParams;

typedef struct NnArangeParams {
  size_t struct_size;
  // The first value.
  NnNumber start;
  // The bound, which is left out.
  NnNumber end;
  // The distance between values, which is not 0. The default is 1.
  NnNumber step;
  // The result's dtype. The default is f32. An NN_DTYPE_ value.
  int64_t dtype;
} NnArangeParams;

typedef struct NnRandomParams {
  size_t struct_size;
  // The result's shape.
  NnList shape;
  // The generator's key.
  uint64_t seed;
  // The distribution. The default is uniform. An NN_DISTRIBUTION_ value.
  int64_t distribution;
  // The lower bound, the mean or the probability. The default is 0.
  double p1;
  // The upper bound or the standard deviation. The default is 1.
  double p2;
  // The number of the first block of four draws.
  uint64_t offset;
  // The result's dtype. The default is f32. An NN_DTYPE_ value.
  int64_t dtype;
} NnRandomParams;

typedef struct NnCastParams {
  size_t struct_size;
  // The result's dtype. An NN_DTYPE_ value.
  int64_t dtype;
} NnCastParams;

typedef struct NnAxisParams {
  size_t struct_size;
  // The axis. A softmax kernel always gets 1.
  int64_t axis;
} NnAxisParams;

typedef struct NnSliceAssignParams {
  size_t struct_size;
  // The axis.
  int64_t axis;
  // Where the source's first entry goes.
  int64_t start;
  // What the old contents are multiplied by. A whole number for integers, and 0 for dtypes with no
  // arithmetic.
  double scale;
} NnSliceAssignParams;

typedef struct NnClampParams {
  size_t struct_size;
  // The lower bound, if any.
  NnNumber min;
  // The upper bound, if any.
  NnNumber max;
} NnClampParams;

typedef struct NnMaskedFillParams {
  size_t struct_size;
  // What the masked elements become.
  NnNumber value;
} NnMaskedFillParams;

typedef struct NnActivationBackwardParams {
  size_t struct_size;
  // The activation. An NN_ACTIVATION_ value.
  int64_t kind;
} NnActivationBackwardParams;

typedef struct NnReduceParams {
  size_t struct_size;
  // The axes to reduce. A caller's empty list means all of them.
  NnList axes;
  // Whether the caller's result keeps those axes with length 1. A kernel's always does.
  int64_t keepdim;
} NnReduceParams;

typedef struct NnVarParams {
  size_t struct_size;
  // The axes to reduce. A caller's empty list means all of them.
  NnList axes;
  // Whether the caller's result keeps those axes with length 1. A kernel's always does.
  int64_t keepdim;
  // What is taken off the count: 0 for the biased variance, 1 for the unbiased one.
  double correction;
} NnVarParams;

typedef struct NnArgReduceParams {
  size_t struct_size;
  // The axis. A kernel always gets 1.
  int64_t axis;
  // Whether the caller's result keeps that axis with length 1.
  int64_t keepdim;
} NnArgReduceParams;

typedef struct NnLinearParams {
  size_t struct_size;
  // The activation. An NN_ACTIVATION_ value.
  int64_t activation;
} NnLinearParams;

typedef struct NnNllLossParams {
  size_t struct_size;
  // What becomes of the rows' losses. The default is their mean. An NN_REDUCTION_ value.
  int64_t reduction;
  // What each row's loss is multiplied by. The default is 1.
  double scale;
  // The label, if any, of rows that give no loss and are not counted.
  NnNumber ignore_index;
} NnNllLossParams;

typedef struct NnNllLossBackwardParams {
  size_t struct_size;
  // The number of columns of the gradient.
  int64_t classes;
  // What became of the rows' losses. The default is their mean. An NN_REDUCTION_ value.
  int64_t reduction;
  // What each row's loss was multiplied by. The default is 1.
  double scale;
  // The label, if any, of rows that get no gradient and are not counted.
  NnNumber ignore_index;
} NnNllLossBackwardParams;

typedef struct NnCrossEntropyParams {
  size_t struct_size;
  // What becomes of the rows' losses. The default is their mean. An NN_REDUCTION_ value.
  int64_t reduction;
  // The label, if any, of rows that give no loss or gradient and are not counted.
  NnNumber ignore_index;
} NnCrossEntropyParams;

typedef struct NnMseParams {
  size_t struct_size;
  // What becomes of the rows' losses. The default is their mean. An NN_REDUCTION_ value.
  int64_t reduction;
} NnMseParams;

typedef struct NnLayerNormParams {
  size_t struct_size;
  // What is added to the variance. The default is 1e-5.
  double eps;
} NnLayerNormParams;

typedef struct NnBatchNormParams {
  size_t struct_size;
  // Whether to use the batch's statistics, and not the running ones.
  int64_t training;
  // The batch's share in the new running statistics. The default is 0.1.
  double momentum;
  // What is added to the variance. The default is 1e-5.
  double eps;
  // The activation. An NN_ACTIVATION_ value.
  int64_t activation;
} NnBatchNormParams;

typedef struct NnBatchNormBackwardParams {
  size_t struct_size;
  // Whether mean and rstd were the batch's own, and so depend on x.
  int64_t training;
} NnBatchNormBackwardParams;

typedef struct NnConv2dParams {
  size_t struct_size;
  // The distance between windows. The default is 1.
  int64_t stride[2];
  // The zeros added on each side.
  int64_t padding[2];
  // The distance between a window's elements. The default is 1.
  int64_t dilation[2];
  // How many separate groups the channels form. The default is 1.
  int64_t groups;
  // The activation. The backward takes only identity. An NN_ACTIVATION_ value.
  int64_t activation;
} NnConv2dParams;

typedef struct NnPool2dParams {
  size_t struct_size;
  // The window's size.
  int64_t kernel[2];
  // The distance between windows.
  int64_t stride[2];
  // The border added on each side, at most half the window.
  int64_t padding[2];
  // Whether a last window may hang over the edge.
  int64_t ceil_mode;
  // Whether an average counts the border, as zeros. The default is true.
  int64_t count_include_pad;
} NnPool2dParams;

typedef struct NnUpsample2dParams {
  size_t struct_size;
  // The new height and width.
  int64_t size[2];
  // How values are found. The default is nearest. An NN_INTERPOLATION_ value.
  int64_t mode;
  // For bilinear: whether the centres of the corner pixels coincide, and not the edges.
  int64_t align_corners;
} NnUpsample2dParams;

typedef struct NnSgdParams {
  size_t struct_size;
  // The learning rate.
  double lr;
  // How much of the velocity is kept.
  double momentum;
  // What the gradient is multiplied by. The default is 1.
  double scale;
} NnSgdParams;

typedef struct NnAdamParams {
  size_t struct_size;
  // The learning rate, divided by the first moment's bias correction.
  double rate;
  // How much of the first moment is kept. The default is 0.9.
  double beta1;
  // How much of the second moment is kept. The default is 0.999.
  double beta2;
  // What is added to the divisor. The default is 1e-8.
  double eps;
  // What the gradient is multiplied by. The default is 1.
  double scale;
  // What the parameter is multiplied by: AdamW's weight decay. The default is 1.
  double decay;
  // The inverse of the second moment's bias correction. The default is 1.
  double v_scale;
  // How much of the parameter is added to the gradient: Adam's weight decay. Since ABI 1.1.
  double l2;
} NnAdamParams;

typedef struct NnAttentionParams {
  size_t struct_size;
  // Whether a query sees only the keys up to its own position.
  int64_t causal;
  // What the scores are multiplied by. The default is 1 / sqrt(width); a kernel always gets a
  // value.
  NnNumber scale;
} NnAttentionParams;

// ---- Programs -----------------------------------------------------------------------------------
//
// What an instruction does. Arithmetic happens only in i32, i64, f32 and f64; values of other
// dtypes are only read, cast, selected and, for bool, combined bitwise.

// This element of the input whose number is the immediate, in that input's own dtype.
#define NN_CODE_INPUT 1
// The weight whose number is the immediate, counted from the first weight.
#define NN_CODE_WEIGHT 2
// The element whose bits are the immediate's low bytes.
#define NN_CODE_CONSTANT 3
// This element's row-major number, as i64.
#define NN_CODE_INDEX 4
// This element's position along the axis whose number is the immediate, as i64.
#define NN_CODE_COORDINATE 5
// This element's row-major number along the reduced axes alone, as i64.
#define NN_CODE_REDUCE_ITEM 6
// The argument in the instruction's dtype, as the operation cast gives it.
#define NN_CODE_CAST 7
// The operation from neg to gelu_tanh whose number is the immediate.
#define NN_CODE_UNARY 8
// The operation from add to ge whose number is the immediate, on arguments of one dtype.
#define NN_CODE_BINARY 9
// The second argument where the first, a bool, holds, and otherwise the third.
#define NN_CODE_SELECT 10
// a * b + c of floats, with one rounding where the device can.
#define NN_CODE_FMA 11
// What is left by the integer division a / b, with a's sign, and 0 where b is 0.
#define NN_CODE_REM 12
// The bitwise and of two integers or two bools.
#define NN_CODE_AND 13
// The bitwise or of two integers or two bools.
#define NN_CODE_OR 14
// The bitwise exclusive or of two integers or two bools.
#define NN_CODE_XOR 15
// a << b of two integers of one dtype, with b taken modulo their width.
#define NN_CODE_SHL 16
// a >> b in the same way, keeping the sign.
#define NN_CODE_SHR 17

#ifdef __cplusplus
}
#endif

#endif
