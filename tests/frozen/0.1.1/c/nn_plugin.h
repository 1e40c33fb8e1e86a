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
#define NN_ABI_MINOR 2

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

// Flag of a listed call: the host may rewrite its parameter struct, in place, between runs.
// Only single numbers change, never an axis, a list or a choice. supports is not asked again.
#define NN_CALL_VARIES 1

// Flag of a listed buffer: nothing outside the list writes what the list reads there, or reads
// what it writes. The plugin may keep those values elsewhere, or never store them.
// One such buffer can hold several unrelated values in turn, of any dtype.
#define NN_BUFFER_TEMPORARY 1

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
  // The lengths. An input can be empty. An output never is, unless it is one of several that a
  // plugin's own operation has.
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
// Call these only inside a kernel, NnPack.pack or NnGraphs.run, on its thread. take may call
// the plugin's own alloc and free before it returns.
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

// The extension NN_EXTENSION_PACK: a weight that many calls use is put once into the form that
// their kernel reads fastest. The host ignores it, with a warning, if NN_PLUGIN_MINOR is less
// than 2 or a function is null.
//
// The weight is input 1 of matmul, linear, linear_backward, conv2d or conv2d_backward. Its packed
// form is a row-major u8 view of rank 1 at the start of a buffer, which in host memory is aligned
// to 64 bytes. That operand's scalar holds the key. The host keeps the bytes for this context
// alone: it never reads, saves or shows them.
//
// A call that describe answered may then come with the packed form as one more input, after all
// those that the operation lists, absent ones included. The weight is still there and unchanged,
// so a kernel may ignore the packed form, and must also serve the call without it.
typedef struct NnPack {
  // Gives the size in bytes of the packed form that this call's kernel wants, or 0 where packing
  // gains nothing. The call's buffers are null.
  //
  // It sets key to a number of your choice that names the form. Calls with the same key and
  // the same view of a weight share one packed form, whatever their operations and other
  // operands. So leave out of the key what the bytes do not depend on, such as the batch size.
  uint64_t (*describe)(void *context, const struct NnCall *call, uint64_t *key);
  // Packs a weight, or queues that, as a kernel would. The call is an NN_OP_COPY in the
  // weight's dtype, with the weight as its input and the packed form as its output. The weight
  // has the strides that describe saw. matmul's b lacks the batch axes of length 1 or stride 0.
  //
  // It gets no parameters, so the key must carry all that the form depends on, such as the
  // number of groups. A failure only leaves the weight unpacked, unless the device is lost.
  NnStatus (*pack)(void *context, const struct NnCall *call, const struct NnError *error);
} NnPack;

// A parameter of a plugin's own operation.
typedef struct NnCustomParam {
  // Such as "eps". "factor" and "skip" are taken.
  const char *name;
  // An NN_PARAM_ value.
  uint64_t kind;
  // Its default as text, such as "1e-5". With null, a caller has to give it.
  const char *default_value;
} NnCustomParam;

// One of a plugin's own operations. The host ignores one that it cannot use, and says why.
//
// The names of its operands and parameters all differ. A name has at most 64 lower-case ASCII
// letters, digits and '_', and begins with a letter.
typedef struct NnCustomOp {
  // Names joined by dots, of which the first is yours: "acme.swiglu". nn's own operations never
  // have a dot, so no later version takes this name.
  const char *name;
  // A line that says what it computes, or null.
  const char *description;
  // The names of up to 32 tensors, as in "x, w, bias?", or null for none. One marked ? can be
  // absent. The first cannot.
  const char *inputs;
  // The names of 1 to 32 results. One marked ? is absent when it is empty or nobody wants it.
  const char *outputs;
  // The parameters. Use NN_CUSTOM_PARAMS.
  const struct NnCustomParam *params;
  // How many parameters there are.
  size_t param_count;
  // The distance between parameters in bytes.
  size_t param_size;
  // NN_DTYPE_BIT of each dtype that the first input may have, or with no inputs the first
  // output. That dtype is the call's.
  uint64_t dtypes;
  // Any of NN_ROW_STRIDED, NN_ROW_ACCUMULATE and NN_ROW_IN_PLACE, with which any output may
  // be any input.
  uint32_t flags;
  // Zero. A host ignores an operation that has anything here which it does not know.
  uint32_t reserved;
  // Sets the dtype, rank and shape of an entry of outputs for each declared output, or refuses
  // the call with NN_INVALID. It must check all that the kernel relies on: the shapes, the
  // other inputs' dtypes, and the parameters' ranges.
  //
  // The entries start zeroed, and their other fields are ignored. The call has no outputs, and
  // its inputs are row-major with null buffers. With no inputs, its dtype is that of a first
  // output that the caller gave, or else the lowest of dtypes. Several threads may call this
  // at once, and more than once for a call: equal calls must get equal answers.
  NnStatus (*infer)(const struct NnCall *call, struct NnView *outputs, const struct NnError *error);
  // As in a row, and supports is asked about it too, but a call that it declines is an error.
  //
  // Its results must depend only on the call's operands and parameters, and it must have no other
  // effect: the host may skip a call, as it does when all outputs are empty, or reuse a result.
  NnStatus (*kernel)(void *context, const struct NnCall *call, const struct NnError *error);
} NnCustomOp;

// The extension NN_EXTENSION_CUSTOM: operations that nn does not define. It needs ABI 1.2.
typedef struct NnCustomOps {
  // The operations. Use NN_CUSTOM_OPS.
  const struct NnCustomOp *ops;
  // How many there are: at most 4096.
  size_t count;
  // The distance between operations in bytes.
  size_t op_size;
} NnCustomOps;

// How the parameter struct of an own operation begins. A field for each declared parameter
// follows, in order and of its NN_PARAM_ type, with room for 144 bytes in all. This struct never grows.
typedef struct NnCustomHeader {
  // The size of the whole struct in bytes.
  size_t struct_size;
  // The operation's position in NnCustomOps.ops.
  size_t index;
} NnCustomHeader;

// One call of an NnCallList.
typedef struct NnListedCall {
  // A call that a row or an own operation would get, except that each view's buffer is a
  // position in NnCallList.buffers. Use nn_buffer_number.
  const struct NnCall *call;
  // NN_CALL_ flags.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} NnListedCall;

// One buffer of an NnCallList.
typedef struct NnListedBuffer {
  // Its views lie within so many bytes, and in every run it has at least that many.
  uint64_t bytes;
  // NN_BUFFER_ flags.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} NnListedBuffer;

// Calls that run again and again, in order. The list and all that it points to last until
// release returns. Nothing in it changes but the parameters of calls with NN_CALL_VARIES.
typedef struct NnCallList {
  // The size of this struct in bytes.
  size_t size;
  // The calls. Use nn_listed_call.
  const struct NnListedCall *calls;
  // How many calls there are, never 0.
  size_t call_count;
  // The distance between calls in bytes.
  size_t call_size;
  // The buffers. Use nn_listed_buffer.
  const struct NnListedBuffer *buffers;
  // How many buffers there are.
  size_t buffer_count;
  // The distance between buffers in bytes.
  size_t buffer_size;
} NnCallList;

// The extension NN_EXTENSION_GRAPH: a recorded graph's calls all at once, so that a plugin
// plans or compiles them once. Without it, the host replays them one by one. The host ignores it,
// with a warning, if NN_PLUGIN_MINOR is less than 2, or prepare or run is null.
//
// A context can have many lists, whose runs come in any order and between any other calls.
typedef struct NnGraphs {
  // Gets ready to run a list, and sets handle to anything. With NN_UNSUPPORTED, the host
  // replays this list call by call. Any other failure fails the graph's run, and the next run
  // asks again. Only a success is followed by release.
  //
  // A list can hold any call that supports did not refuse, even one that its kernel would
  // decline. Decline such a list here.
  NnStatus (*prepare)(void *context,
                      const struct NnCallList *list,
                      void **handle,
                      const struct NnError *error);
  // Computes or queues what the list's kernels would, and reports bad indices as they do. It has
  // consumed buffers and the calls' parameters when it returns.
  //
  // buffers has what a view's buffer would hold, for each buffer of the list. They can differ
  // from run to run, and a freed one's handle can come back as another's. Two of them share
  // memory only if the list writes neither.
  //
  // NN_OUT_OF_MEMORY and NN_UNSUPPORTED mean that no call has written or queued anything,
  // since the host then starts again from the first: after the former with another run, and after
  // the latter call by call, as it does while calls are traced or timed. So take all scratch
  // first, and once a call has written, give NN_INTERNAL in place of these two.
  // The message of a call's failure names its operation.
  NnStatus (*run)(void *context, void *handle, void *const *buffers, const struct NnError *error);
  // Gives up a handle, before close and even if the device is lost. Its runs may still be queued.
  // Null means that there is nothing to give up.
  void (*release)(void *context, void *handle);
} NnGraphs;

// Success.
#define NN_OK 0

// The kernel does not serve this call and wrote nothing. The host computes it another way.
#define NN_UNSUPPORTED 1

// Memory ran out and nothing was written. The host may free memory and repeat the call.
#define NN_OUT_OF_MEMORY 2

// The caller's fault, such as an index out of range or a bad option.
#define NN_INVALID 3

// The device is gone for good. The host only frees, releases and closes after this.
#define NN_DEVICE_LOST 4

// Any other failure.
#define NN_INTERNAL 5

// The names that NnPlugin.extension is asked for. A change to an extension gets a new name.
#define NN_EXTENSION_COUNTERS "nn.counters.1"
#define NN_EXTENSION_TRIM "nn.trim.1"
#define NN_EXTENSION_TIMESTAMPS "nn.timestamps.1"
#define NN_EXTENSION_PACK "nn.pack.1"
#define NN_EXTENSION_CUSTOM "nn.custom.1"
#define NN_EXTENSION_GRAPH "nn.graph.1"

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
// x * relu6(x + 3) / 6. Its gradient is computed from the input: the slope is 0 up to -3, and 1
// from 3 on. Since ABI 1.2.
#define NN_ACTIVATION_HARDSWISH 8
// relu6(x + 3) / 6. Its gradient is computed from the input: the slope is 1 / 6 strictly between
// -3 and 3. Since ABI 1.2.
#define NN_ACTIVATION_HARDSIGMOID 9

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

// The new element replaces the old. Of several, the last in row-major order wins.
#define NN_SCATTER_NONE 0
// The elements are added. For bools, or.
#define NN_SCATTER_ADD 1
// The larger element stays, or NaN if either is.
#define NN_SCATTER_MAX 2
// The smaller element stays, or NaN if either is.
#define NN_SCATTER_MIN 3

// One value.
#define NN_PAD_CONSTANT 0
// The mirror image, without the end itself. It is shorter than the axis.
#define NN_PAD_REFLECT 1
// The element at that end.
#define NN_PAD_REPLICATE 2

// 32 elements: d, then 16 bytes. Byte i has the code of element i in its low half, and that of i +
// 16 in its high half. The value is d * (q - 8). In every format, d and m are f16, q is an
// element's code, and values are computed in f32. Since ABI 1.2.
#define NN_FORMAT_Q4_0 2
// 32 elements: d, m, then 16 bytes as in q4_0. The value is d * q + m. Since ABI 1.2.
#define NN_FORMAT_Q4_1 3
// 32 elements: d, a u32 whose bit i is the fifth bit of code i, then 16 bytes as in q4_0. The
// value is d * (q - 16). Since ABI 1.2.
#define NN_FORMAT_Q5_0 6
// 32 elements: d, m, then 20 bytes as in q5_0. The value is d * q + m. Since ABI 1.2.
#define NN_FORMAT_Q5_1 7
// 32 elements: d, then an i8 for each. The value is d * q. Since ABI 1.2.
#define NN_FORMAT_Q8_0 8
// 8 groups of 32 elements: d, m, 12 bytes s, then 128 bytes. Code i of group g is in byte g / 2 *
// 32 + i, in the high half if g is odd. The value is d * a * q - m * b. In the first four groups a
// = s[g] & 63 and b = s[g + 4] & 63. In the others a = s[g + 4] & 15 | s[g - 4] >> 6 << 4 and b =
// s[g + 4] >> 4 | s[g] >> 6 << 4. Since ABI 1.2.
#define NN_FORMAT_Q4_K 12
// As q4_k, with 32 more bytes before the 128. Bit g of the one at i is the fifth bit of code i of
// group g. Since ABI 1.2.
#define NN_FORMAT_Q5_K 13
// 8 groups of 32 elements: 128 bytes, 64 bytes, an i8 a for each 16 elements, then d. Code i of
// group g has four bits in byte g / 4 * 64 + g % 2 * 32 + i of the 128, in the high half if g & 2.
// Two more are in byte g / 4 * 32 + i of the 64, from bit g % 4 * 2 on. The value is d * a * (q -
// 32). Since ABI 1.2.
#define NN_FORMAT_Q6_K 14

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

// The same for indices of any rank, as gather and scatter have, counted in row-major order.
static inline int64_t nn_nth_index(const NnOperand *indices, int64_t i) {
  int64_t at = 0;
  for (int64_t axis = indices->view.rank; axis-- > 0; i /= indices->view.shape[axis])
    at += i % indices->view.shape[axis] * indices->view.strides[axis];
  if (indices->view.dtype == NN_DTYPE_I32) return NN_DATA(int32_t, indices)[at];
  return NN_DATA(int64_t, indices)[at];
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

// (x) -> y, by x.
// x * relu6(x + 3) / 6. Since ABI 1.2.
#define NN_OP_HARDSWISH 91

// (x) -> y, by x.
// relu6(x + 3) / 6. Since ABI 1.2.
#define NN_OP_HARDSIGMOID 92

// (x, indices) -> y with NnAxisParams, by x.
// y[.., i, ..] = x[.., indices[.., i, ..], ..] along axis. indices is i32 or i64 and has y's
// shape, and x has that shape on every other axis. The rank is at least 1, here and in the next
// three. Since ABI 1.2.
#define NN_OP_GATHER 93

// (target, indices, source) -> target with NnScatterParams, by target.
// Each element of source goes to target[.., indices[.., i, ..], ..] along axis, and reduce says
// how it meets what is there. indices and source have one shape, which is not empty and is
// target's on every other axis. Only ordered dtypes come with a reduction. Here and in index_add,
// f16 and bf16 add up in f32 and are rounded once. Since ABI 1.2.
#define NN_OP_SCATTER 94

// (x, indices) -> y with NnAxisParams, by x.
// y[.., i, ..] = x[.., indices[i], ..] along axis. indices is [count] of i32 or i64. Since ABI
// 1.2.
#define NN_OP_INDEX_SELECT 95

// (target, indices, source) -> target with NnAxisParams, by target.
// target[.., indices[i], ..] += source[.., i, ..] along axis, in the shapes of index_select.
// Repeated indices add up, and there is at least one. Since ABI 1.2.
#define NN_OP_INDEX_ADD 96

// (x) -> values, indices with NnSortParams, by x.
// The elements in order along the middle axis of [outer, length, inner], bit for bit, and where
// each was, as i64. NaN is the largest, -0 equals 0, and equal elements keep their order in either
// direction. Since ABI 1.2.
#define NN_OP_SORT 97

// (x) -> values, indices with NnTopkParams, by x.
// The first k of that sort, as [outer, k, inner]. Since ABI 1.2.
#define NN_OP_TOPK 98

// (x) -> y with NnAxisParams, by x.
// The sum of each element and those before it along the middle axis of [outer, length, inner], the
// shape of both operands. The terms may be grouped in any way. Since ABI 1.2.
#define NN_OP_CUMSUM 99

// (x) -> y with NnAxisParams, by x.
// Their product, in the same way. Since ABI 1.2.
#define NN_OP_CUMPROD 100

// (x) -> y with NnFlipParams, by x.
// x in reverse along each of axes, which are sorted and may be none. Since ABI 1.2.
#define NN_OP_FLIP 101

// (x) -> y with NnPadParams, by x.
// y[.., i, ..] = x[.., i - before, ..] along axis, where mode says what lies outside x. Since ABI
// 1.2.
#define NN_OP_PAD 102

// (x, gamma?) -> y, rstd with NnRmsNormParams, by x.
// y = x * rstd * gamma for each row, with rstd = 1 / sqrt(mean(x^2) + eps). The shapes are those
// of layer_norm. Since ABI 1.2.
#define NN_OP_RMS_NORM 103

// (x, dy, rstd, gamma?) -> dx, dgamma?, by x.
// The gradients of rms_norm, in its shapes. Since ABI 1.2.
#define NN_OP_RMS_NORM_BACKWARD 104

// (x, gamma?, beta?) -> y, mean, rstd with NnGroupNormParams, by x.
// Normalizes each of the groups runs of channels in each item of [batch, channels, rest], with the
// biased variance. gamma and beta are [channels], and mean and rstd [batch, groups]. Since ABI
// 1.2.
#define NN_OP_GROUP_NORM 105

// (x, dy, mean, rstd, gamma?) -> dx, dgamma?, dbeta? with NnGroupNormBackwardParams, by x.
// The gradients of group_norm, in its shapes. Since ABI 1.2.
#define NN_OP_GROUP_NORM_BACKWARD 106

// (x, cos, sin) -> y with NnRopeParams, by x.
// Each pair (a, b) of x's last axis becomes (a * cos - b * sin, b * cos + a * sin). cos and sin
// have x's shape, with half its last length. Since ABI 1.2.
#define NN_OP_ROPE 107

// (x) -> y with NnAdaptivePool2dParams, by x.
// Along each of the last two axes of [batch, channels, height, width], output i is the mean of the
// inputs from floor(i * in / out) up to ceil((i + 1) * in / out). Since ABI 1.2.
#define NN_OP_ADAPTIVE_AVG_POOL2D 108

// (x?, dy) -> dx with NnAdaptivePool2dParams, by dy.
// The gradient of adaptive_avg_pool2d. x only lends dx its shape, and a kernel finds it absent.
// Since ABI 1.2.
#define NN_OP_ADAPTIVE_AVG_POOL2D_BACKWARD 109

// (x) -> y with NnQuantizeParams, by x.
// x of [rows, width] as blocks, in a y of [rows, bytes] and u8. Let e be a block's first element
// of the largest magnitude, and compute in f32. In q8_0, d = abs(e) / 127 and q = round(x * (1 /
// d)), with halves away from zero. In q4_0, d = e / -8 and q = min(15, floor(x * (1 / d) + 8.5)).
// That product and sum may be fused. Where d is 0 or subnormal, 0 stands for 1 / d. With NaN or an
// infinity, d is not finite and any codes do. Since ABI 1.2.
#define NN_OP_QUANTIZE 111

// (w) -> y with NnDequantizeParams, by y.
// The values of the blocks in w, which is [rows, bytes] and u8. y is [rows, width]. Since ABI 1.2.
#define NN_OP_DEQUANTIZE 112

// (x, w, b?, residual?) -> y, pre? with NnQuantizedLinearParams, by x.
// linear with the values of the blocks in w. A kernel may first round each run of 32 elements of x
// to the nearest multiples of a 127th of their largest magnitude. A row of x that holds NaN or an
// infinity may give NaN throughout. Since ABI 1.2.
#define NN_OP_QUANTIZED_LINEAR 113

// (table, indices) -> y with NnDequantizeParams, by y.
// gather_rows from the values of the blocks in table. Since ABI 1.2.
#define NN_OP_QUANTIZED_GATHER_ROWS 114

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
  // The axis. A kernel that sees [outer, length, inner] always gets 1.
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

typedef struct NnScatterParams {
  size_t struct_size;
  // The axis that the indices run along.
  int64_t axis;
  // How an element meets the one in its place. The default replaces that. An NN_SCATTER_ value.
  int64_t reduce;
} NnScatterParams;

typedef struct NnSortParams {
  size_t struct_size;
  // The axis. A kernel always gets 1.
  int64_t axis;
  // Whether the largest comes first.
  int64_t descending;
} NnSortParams;

typedef struct NnTopkParams {
  size_t struct_size;
  // How many elements to take, at most the axis's length.
  int64_t k;
  // The axis. A kernel always gets 1.
  int64_t axis;
  // Whether to take the largest, and not the smallest. The default is true.
  int64_t largest;
} NnTopkParams;

typedef struct NnFlipParams {
  size_t struct_size;
  // The axes to reverse.
  NnList axes;
} NnFlipParams;

typedef struct NnPadParams {
  size_t struct_size;
  // The axis.
  int64_t axis;
  // How many elements to add at its start.
  int64_t before;
  // How many elements to add at its end.
  int64_t after;
  // What they are. The default is a constant. An NN_PAD_ value.
  int64_t mode;
  // The constant. The default is 0.
  NnNumber value;
} NnPadParams;

typedef struct NnRmsNormParams {
  size_t struct_size;
  // What is added to the mean of the squares.
  double eps;
} NnRmsNormParams;

typedef struct NnGroupNormParams {
  size_t struct_size;
  // How many groups the channels form.
  int64_t groups;
  // What is added to the variance. The default is 1e-5.
  double eps;
} NnGroupNormParams;

typedef struct NnGroupNormBackwardParams {
  size_t struct_size;
  // How many groups the channels form.
  int64_t groups;
} NnGroupNormBackwardParams;

typedef struct NnRopeParams {
  size_t struct_size;
  // Whether pair i is the elements 2i and 2i + 1, and not i and i + width / 2.
  int64_t interleaved;
} NnRopeParams;

typedef struct NnAdaptivePool2dParams {
  size_t struct_size;
  // The result's height and width.
  int64_t size[2];
} NnAdaptivePool2dParams;

typedef struct NnQuantizeParams {
  size_t struct_size;
  // The result's format: q8_0 or q4_0. An NN_FORMAT_ value.
  int64_t format;
} NnQuantizeParams;

typedef struct NnDequantizeParams {
  size_t struct_size;
  // The weight's format. An NN_FORMAT_ value.
  int64_t format;
  // The result's dtype. The default is f32. An NN_DTYPE_ value.
  int64_t dtype;
} NnDequantizeParams;

typedef struct NnQuantizedLinearParams {
  size_t struct_size;
  // The weight's format. An NN_FORMAT_ value.
  int64_t format;
  // The activation. An NN_ACTIVATION_ value.
  int64_t activation;
} NnQuantizedLinearParams;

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
// The function of one element, such as neg, whose operation number is the immediate.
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
// C's fmod of two floats: exactly what is left of a by whole multiples of b, with a's sign. Since
// ABI 1.2.
#define NN_CODE_FMOD 18

// ---- A plugin's own operations ------------------------------------------------------------------
//
// NnPlugin.extension gives an NnCustomOps for NN_EXTENSION_CUSTOM. Each call of one of them has
// this operation, which no row has, and parameters that begin with an NnCustomHeader.
#define NN_OP_CUSTOM 110

// An int64_t. Since ABI 1.2.
#define NN_PARAM_INT 1
// An int64_t that is not negative. Since ABI 1.2.
#define NN_PARAM_SIZE 2
// A double. Since ABI 1.2.
#define NN_PARAM_REAL 3
// An int64_t that is 0 or 1. Its default is "true" or "false". Since ABI 1.2.
#define NN_PARAM_BOOL 4
// An NnList of up to 8 integers. Its default has commas between them. Since ABI 1.2.
#define NN_PARAM_LIST 5

// A dtype's part of NnCustomOp.dtypes.
#define NN_DTYPE_BIT(dtype) ((uint64_t)1 << (dtype))

// The part of an NnCustomOp's initializer in C that is for an array of parameters.
#define NN_CUSTOM_PARAMS(array)                                                                    \
  .params = (array), .param_count = sizeof(array) / sizeof(NnCustomParam),                         \
  .param_size = sizeof(NnCustomParam)

// The initializer of an NnCustomOps, for an array of operations.
#define NN_CUSTOM_OPS(array) {(array), sizeof(array) / sizeof(NnCustomOp), sizeof(NnCustomOp)}

// NN_PLUGIN for a plugin that has no rows, but only operations of its own.
#define NN_PLUGIN_WITHOUT_ROWS(backend_name)                                                       \
  .size = sizeof(NnPlugin), .abi_major = NN_ABI_MAJOR, .abi_minor = NN_PLUGIN_MINOR,               \
  .name = (backend_name)

// ---- Graphs -------------------------------------------------------------------------------------
//
// NnPlugin.extension gives an NnGraphs for NN_EXTENSION_GRAPH.

// One of a list's calls.
static inline const NnListedCall *nn_listed_call(const NnCallList *list, size_t index) {
  return (const NnListedCall *)(const void *)((const char *)list->calls + index * list->call_size);
}

// One of a list's buffers.
static inline const NnListedBuffer *nn_listed_buffer(const NnCallList *list, size_t number) {
  const char *first = (const char *)list->buffers;
  return (const NnListedBuffer *)(const void *)(first + number * list->buffer_size);
}

// For a view of a listed call, its buffer's position in the list and in the buffers of a run.
static inline size_t nn_buffer_number(const NnOperand *operand) {
  return (size_t)(uintptr_t)operand->view.buffer;
}

#ifdef __cplusplus
}
#endif

#endif
