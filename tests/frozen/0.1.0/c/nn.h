// nn.h: tensors for neural networks, on whichever backend is installed.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
//   cc app.c $(pkg-config --cflags --libs nn)
//
//   NnBackend *backend;
//   NnTensor *x, *y;
//   float values[] = {1, -2, 3, -4};
//   int64_t shape[] = {2, 2};
//   if (nn_open(NULL, &backend) ||
//       nn_tensor_new(backend, NN_DTYPE_F32, shape, 2, values, sizeof values, &x) ||
//       nn_relu(x, &y) ||
//       nn_tensor_read(y, values, sizeof values))
//     fprintf(stderr, "%s\n", nn_last_error());
//
// These rules hold for every call, and each call states what it adds to them.
//
// Errors     A call gives NN_OK, or another NnResult and a message in nn_last_error. A call that
//            fails gives no handle: it stores NULL in each place meant for a new one.
// Ownership  A handle that a call stores through a ** argument is yours to free, in any order.
//            Arguments are borrowed only until the call returns.
// NULL       A pointer may be NULL only where its call says so, or where its count is 0. Anywhere
//            else NULL is NN_ERROR_INVALID. A freed or made-up handle cannot be detected.
// Text       is UTF-8 and ends in NUL.
// Threads    Any call may come from any thread, and handles may be shared. Calls on one backend
//            take turns, and separate backends run side by side. Only freeing a handle must not
//            overlap another use of that handle.
// Versions   A program built with this header runs with every later libnn.so.1. Nothing here will
//            be removed or change its meaning. Later versions may take any name that begins with
//            nn_, Nn or NN_.

#ifndef NN_H
#define NN_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifndef NN_API
#ifdef _WIN32
#define NN_API __declspec(dllimport)
#else
#define NN_API
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

// The plugins that one search found.
typedef struct NnRegistry NnRegistry;
// An open device: one in-order queue. Its tensors mix with no other backend's.
typedef struct NnBackend NnBackend;
// A view of memory on a backend. Handles and views share their memory, and keep it alive.
typedef struct NnTensor NnTensor;

// ---- Version ------------------------------------------------------------------------------------

// The version of this interface. A later minor only adds to it.
#define NN_API_MAJOR 1
#define NN_API_MINOR 0

// The NN_API_MAJOR and NN_API_MINOR of the library. Either pointer may be NULL. It gives the
// release, such as "0.1.0", as static text.
NN_API const char *nn_version(uint32_t *major, uint32_t *minor);

// ---- Errors and logs ----------------------------------------------------------------------------

// NN_OK or an error. Later versions may add errors.
typedef int32_t NnResult;

#define NN_OK 0
// A null pointer, a wrong length, an unknown value, text that is not UTF-8, an index out of range,
// a tensor of another backend, or an output that cannot be written.
#define NN_ERROR_INVALID (-1)
// A shape, axis or size does not fit.
#define NN_ERROR_SHAPE (-2)
// A dtype does not fit.
#define NN_ERROR_DTYPE (-3)
// A pointwise program has a syntax or type error.
#define NN_ERROR_PROGRAM (-4)
// The backend or this version of the library cannot do that, or strict mode rules out a fallback.
#define NN_ERROR_UNSUPPORTED (-5)
// Memory ran out or reached its cap. The backend goes on working.
#define NN_ERROR_OUT_OF_MEMORY (-6)
// The device is gone. Free the backend and its tensors.
#define NN_ERROR_DEVICE_LOST (-7)
// No plugin has that name.
#define NN_ERROR_NOT_FOUND (-8)
// The plugin is sound, but has no such device here.
#define NN_ERROR_UNAVAILABLE (-9)
// The plugin's manifest or library cannot be used.
#define NN_ERROR_REJECTED (-10)
// A fault in a plugin or in the library.
#define NN_ERROR_INTERNAL (-11)

// The message of this thread's last failed call, or "". Never NULL. It belongs to the library,
// and lasts until this thread's next failure or its end.
NN_API const char *nn_last_error(void);

// Something failed.
#define NN_LOG_ERROR 1
// Something works worse than you expect, such as the first fallback of an operation.
#define NN_LOG_WARN 2
// A choice worth knowing, such as the device.
#define NN_LOG_INFO 3
// Detail.
#define NN_LOG_DEBUG 4

// Takes one message, which lasts until it returns. It is called from any thread, one call at a
// time. It must not call this library, throw or longjmp.
typedef void (*NnLogFunction)(void *user, int32_t level, const char *message);

// Sends the process's messages up to an NN_LOG_ level, or none for 0, to a function. With a NULL
// function they go to standard error, as they do at first, up to the level that the variable
// NN_LOG names or else NN_LOG_WARN. user may be NULL. Once this returns, the old function is not
// running and is never called again.
NN_API NnResult nn_set_log(NnLogFunction function, void *user, int32_t level);

// ---- Discovery ----------------------------------------------------------------------------------

// Reads the manifests in these folders, whose names need not be UTF-8. With NULL, it searches
// NN_PLUGIN_PATH and the default folders, among them nn/plugins beside libnn. The built-in "cpu"
// comes last. It runs no plugin's code. Free the result with nn_registry_free.
NN_API NnResult nn_discover(const char *const *folders, size_t folder_count, NnRegistry **registry);

// Frees a registry and its text. Backends opened from it stay open. NULL is allowed.
NN_API void nn_registry_free(NnRegistry *registry);

// How many plugins it found, with those that cannot be used.
NN_API NnResult nn_registry_count(const NnRegistry *registry, size_t *count);

// Nothing rules the plugin out so far, and it has not been probed.
#define NN_STATE_FOUND 1
// It loads and has a device.
#define NN_STATE_AVAILABLE 2
// It is sound, but has no device here.
#define NN_STATE_UNAVAILABLE 3
// Its manifest or its library cannot be used.
#define NN_STATE_REJECTED 4
// An earlier plugin has its name.
#define NN_STATE_SHADOWED 5

// One plugin. The text is never NULL, and lasts until the registry is freed.
//
// Structs named ...Info can grow at the end. A call takes the size of yours, fills what it knows
// of that, and zeroes the rest.
typedef struct NnPluginInfo {
  const char *name;
  // The manifest's path, or "built-in".
  const char *source;
  // Why it cannot be used, and what to do about that. Both are "" where it can.
  const char *reason;
  const char *remedy;
  // An NN_STATE_ value. Later versions may add states.
  int64_t state;
  // How many devices it has, where it is NN_STATE_AVAILABLE.
  int64_t device_count;
} NnPluginInfo;

// Describes the plugin at an index, in the order of the search. With probe 0 it runs no plugin's
// code. Otherwise it loads the plugin and looks for devices.
NN_API NnResult nn_registry_plugin(const NnRegistry *registry, size_t index, int32_t probe,
                                   NnPluginInfo *info, size_t info_size);

// What a device is. Later versions may add kinds.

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

// NnDeviceInfo.accelerates: SIMD instructions or subgroup operations; tuned matrix products; tuned
// convolutions; and hardware for f16, f64 and 64-bit integers.
#define NN_ACCELERATES_SIMD 1
#define NN_ACCELERATES_MATMUL 2
#define NN_ACCELERATES_CONVOLUTION 4
#define NN_ACCELERATES_F16 8
#define NN_ACCELERATES_F64 16
#define NN_ACCELERATES_I64 32

// One device. The text is never NULL, and lasts as long as the handle that was asked.
typedef struct NnDeviceInfo {
  // The name of its plugin, such as "vulkan".
  const char *backend;
  const char *name;
  const char *driver;
  // An NN_DEVICE_ value.
  int64_t kind;
  // In bytes. 0 means unknown, or no limit.
  uint64_t memory;
  uint64_t largest_buffer;
  // NN_ACCELERATES_ flags.
  uint64_t accelerates;
} NnDeviceInfo;

// Describes a device of the plugin at an index, which it loads.
NN_API NnResult nn_registry_device(const NnRegistry *registry, size_t index, size_t device,
                                   NnDeviceInfo *info, size_t info_size);

// ---- Backends -----------------------------------------------------------------------------------

// Opens a new queue on a device. Free it with nn_backend_free. The name is one of:
//
//   "vulkan"     the best device of that plugin, and never another plugin
//   "vulkan:1"   its device number 1, counted from 0
//   "auto", NULL what NN_BACKEND names, or else the best device of any plugin
//   "gpu"        the best device that is no CPU or software GPU
//   "a/b.toml"   the plugin with that manifest. Do not pass on a name that you cannot trust.
NN_API NnResult nn_open(const char *name, NnBackend **backend);

// Opens as nn_open does, from a registry, which may be NULL for the default search. Each setting
// reads "key=value": "threads=4", "strict=1" (a fallback to another backend is an error),
// "memory_cap=1000000" (bytes), or one of the plugin's own.
NN_API NnResult nn_open_with(const NnRegistry *registry, const char *name,
                             const char *const *settings, size_t setting_count,
                             NnBackend **backend);

// Frees the handle. The device closes once its last tensor is freed too. NULL is allowed.
NN_API void nn_backend_free(NnBackend *backend);

// Describes the backend's device.
NN_API NnResult nn_backend_device(const NnBackend *backend, NnDeviceInfo *info, size_t info_size);

// Stores 1 where the backend has a kernel of its own for an operation, such as "matmul", and an
// NN_DTYPE_ value, and otherwise 0. An operation works without one too, but more slowly.
NN_API NnResult nn_has_kernel(const NnBackend *backend, const char *operation, int32_t dtype,
                              int32_t *answer);

// Operations may return before the device has run them. This waits for all of them, and reports
// what failed meanwhile, such as an index out of range. Reading a tensor does so too.
NN_API NnResult nn_sync(const NnBackend *backend);

// Starts the queued work without waiting for it.
NN_API NnResult nn_flush(const NnBackend *backend);

// Gives the memory that the backend keeps for reuse back to the device.
NN_API NnResult nn_trim(const NnBackend *backend);

// Takes one counter, whose name lasts until it returns. It is called on the thread of
// nn_counters. It may call this library, and must not throw or longjmp.
typedef void (*NnCounterFunction)(void *user, const char *name, uint64_t value);

// Calls a function with each of the backend's counters. user may be NULL. These are always there:
//
//   "kernels"       calls that a kernel of the backend's own served
//   "composed"      calls that were put together from its other kernels
//   "fallbacks"     calls that another backend computed
//   "dispatches"    kernels launched on the device
//   "allocations"   requests for memory that its pool could not serve
//   "uploads"       copies from your memory to a tensor
//   "readbacks"     copies the other way
//   "bytes_in_use"  memory that its tensors hold
//   "bytes_pooled"  memory that it keeps for reuse
//   "bytes_peak"    the most memory that was in use at once
//
// The first three also come by operation, as in "fallbacks.conv2d", where they are not 0. The
// plugin's own counters have "plugin." in front.
NN_API NnResult nn_counters(const NnBackend *backend, NnCounterFunction function, void *user);

// One of those counters. It is 0 for an operation that was never called.
NN_API NnResult nn_counter(const NnBackend *backend, const char *name, uint64_t *value);

// ---- Tensors ------------------------------------------------------------------------------------

// The most axes that a tensor can have.
#define NN_MAX_RANK 8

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

// Makes a tensor with a copy of data: its elements in row-major order, which need no alignment.
// bytes must be exactly their size. Free it with nn_tensor_free.
NN_API NnResult nn_tensor_new(const NnBackend *backend, int32_t dtype, const int64_t *shape,
                              size_t rank, const void *data, size_t bytes, NnTensor **tensor);

// Frees the handle, without waiting for the device. NULL is allowed.
NN_API void nn_tensor_free(NnTensor *tensor);

// Gives a second handle to the same elements. nn_copy gives separate ones.
NN_API NnResult nn_tensor_share(const NnTensor *tensor, NnTensor **shared);

// Gives a copy of a tensor on another backend.
NN_API NnResult nn_tensor_to(const NnTensor *tensor, const NnBackend *backend, NnTensor **copy);

// A tensor's type and layout, which never change.
typedef struct NnTensorInfo {
  // An NN_DTYPE_ value.
  int64_t dtype;
  int64_t rank;
  // The number of its elements, and their size: what nn_tensor_read takes.
  int64_t count;
  int64_t bytes;
  // Element (i, j, ...) is number offset + i * strides[0] + j * strides[1] + ... of its memory.
  int64_t shape[NN_MAX_RANK];
  int64_t strides[NN_MAX_RANK];
  int64_t offset;
  // 1 where it cannot be written: a read-only import, a result of nn_reshape, or a view in which
  // elements share a place.
  int64_t read_only;
} NnTensorInfo;

// Describes a tensor, without waiting for the device.
NN_API NnResult nn_tensor_info(const NnTensor *tensor, NnTensorInfo *info, size_t info_size);

// Waits for the device, and copies the elements out in row-major order. bytes must be exactly
// their size.
NN_API NnResult nn_tensor_read(const NnTensor *tensor, void *data, size_t bytes);

// Replaces the elements with those of data, in row-major order. bytes must be exactly their size.
NN_API NnResult nn_tensor_write(NnTensor *tensor, const void *data, size_t bytes);

// ---- DLPack -------------------------------------------------------------------------------------
//
// These share host memory with another library and copy nothing, so they need a backend that
// computes in host memory, such as "cpu". Neither side may write to the memory while a call of the
// other side uses it.

// The struct of dlpack.h, version 1.
struct DLManagedTensorVersioned;

// Makes a tensor of another library's memory, read-only if that is flagged so. Its strides must
// not be negative, and its elements must be aligned. On success managed belongs to this library,
// which calls its deleter once, on the thread that frees the last tensor of that memory. On
// failure it is still yours.
NN_API NnResult nn_from_dlpack(const NnBackend *backend, struct DLManagedTensorVersioned *managed,
                               NnTensor **tensor);

// Describes a tensor's memory, flagged read-only where the tensor cannot be written. The memory
// lasts until you call the deleter of *managed: once, from any thread.
NN_API NnResult nn_to_dlpack(const NnTensor *tensor, struct DLManagedTensorVersioned **managed);

// ---- Operations ---------------------------------------------------------------------------------
//
// Each operation comes in two forms:
//
//   nn_relu(x, &y)               stores a new tensor in y, whatever y held. Free it.
//   nn_relu_into(x, y, factor)   stores factor * y + result in the elements of y, which has the
//                                result's shape and dtype. With factor 0 the old ones are not
//                                read. Only floats can have another factor. y may be an input.
//
// Of several outputs, any but not all may be NULL, and are then skipped. An input may be NULL
// where its comment calls it optional. options may be NULL, for the defaults.
//
// Shapes broadcast as in NumPy. Negative axes count from the end. Any input may be a view. Dtypes
// never mix, except that the b of matmul and the w of linear may be f16 or bf16 beside f32. f16
// and bf16 compute in f32, and their losses and statistics are f32. Integers wrap, and division by
// zero gives 0. Indices and labels are i32 or i64, and one out of range is an error no later than
// the next read. A double takes the dtype of the tensor beside it, and must be whole where that is
// an integer; nn_call takes integers beyond 2^53. A truth value is any int32_t, where 0 is false.
//
// Structs named ...Options can grow at the end, so always start from their defaults:
//
//   NnConv2dOptions options = NN_CONV2D_DEFAULTS;
//   options.groups = 2;
//
// An older library accepts a longer struct while the fields that it does not know are 0.

// Stands for no value in a double that says it can be none.
#define NN_NONE NAN
// Stands for no label in ignore_index.
#define NN_NO_INDEX INT64_MIN

// The activations that can be fused into another operation.

// x.
#define NN_ACTIVATION_IDENTITY 0
// max(x, 0).
#define NN_ACTIVATION_RELU 1
// x kept within 0 and 6.
#define NN_ACTIVATION_RELU6 2
// tanh(x).
#define NN_ACTIVATION_TANH 3
// 1 / (1 + exp(-x)).
#define NN_ACTIVATION_SIGMOID 4
// x * sigmoid(x).
#define NN_ACTIVATION_SILU 5
// The exact GELU.
#define NN_ACTIVATION_GELU 6
// The tanh approximation of GELU.
#define NN_ACTIVATION_GELU_TANH 7

// ---- Creation -----------------------------------------------------------------------------------
//
// The _into forms take the backend, the shape and the dtype from y.

// Every element is value.
NN_API NnResult nn_full(const NnBackend *backend, const int64_t *shape, size_t rank, double value,
                        int32_t dtype, NnTensor **y);
NN_API NnResult nn_full_into(double value, NnTensor *y, double factor);

// Zeros or ones.
NN_API NnResult nn_zeros(const NnBackend *backend, const int64_t *shape, size_t rank, int32_t dtype,
                         NnTensor **y);
NN_API NnResult nn_ones(const NnBackend *backend, const int64_t *shape, size_t rank, int32_t dtype,
                        NnTensor **y);

// Zeros or ones with the backend, the shape and the dtype of x.
NN_API NnResult nn_zeros_like(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_ones_like(const NnTensor *x, NnTensor **y);

// start, start + step and so on, short of end.
NN_API NnResult nn_arange(const NnBackend *backend, double start, double end, double step,
                          int32_t dtype, NnTensor **y);
NN_API NnResult nn_arange_into(double start, double end, double step, NnTensor *y, double factor);

// What nn_random makes of each uniform draw u in [0, 1).

// p1 + u * (p2 - p1), kept below p2.
#define NN_DISTRIBUTION_UNIFORM 0
// Mean p1 and deviation p2. Two draws (u, v) give p1 + p2 * r * cos(t) and then p1 + p2 * r *
// sin(t), where r = sqrt(-2 * log(1 - u)) and t = 2 * pi * v.
#define NN_DISTRIBUTION_NORMAL 1
// 1 where u < p1, and otherwise 0.
#define NN_DISTRIBUTION_BERNOULLI 2

typedef struct NnRandomOptions {
  size_t struct_size;
  // The distribution. An NN_DISTRIBUTION_ value.
  int64_t distribution;
  // The lower bound, the mean or the probability.
  double p1;
  // The upper bound or the standard deviation.
  double p2;
  // The number of the first block of four draws.
  uint64_t offset;
} NnRandomOptions;
#define NN_RANDOM_DEFAULTS {sizeof(NnRandomOptions), NN_DISTRIBUTION_UNIFORM, 0.0, 1.0, 0}

// Random floats from Philox4x32-10. A seed gives the same numbers on every backend.
NN_API NnResult nn_random(const NnBackend *backend, const int64_t *shape, size_t rank,
                          uint64_t seed, int32_t dtype, const NnRandomOptions *options,
                          NnTensor **y);
NN_API NnResult nn_random_into(uint64_t seed, const NnRandomOptions *options, NnTensor *y,
                               double factor);

// ---- Views --------------------------------------------------------------------------------------
//
// Each gives a new handle, which shares the elements of x.

// The elements in another shape, of which one entry may be -1. It copies where it must, so its
// result is always read-only.
NN_API NnResult nn_reshape(const NnTensor *x, const int64_t *shape, size_t rank, NnTensor **y);

// The same, but it fails where it would have to copy, and its result can be written.
NN_API NnResult nn_view(const NnTensor *x, const int64_t *shape, size_t rank, NnTensor **y);

// Axis i of y is axis axes[i] of x.
NN_API NnResult nn_permute(const NnTensor *x, const int64_t *axes, size_t axis_count, NnTensor **y);

// Swaps the last two axes.
NN_API NnResult nn_transpose(const NnTensor *x, NnTensor **y);

// Repeats x along new leading axes and those of length 1. An entry of -1 keeps a length.
NN_API NnResult nn_expand(const NnTensor *x, const int64_t *shape, size_t rank, NnTensor **y);

// Every step-th position from start, short of end. Negative positions count from the end.
NN_API NnResult nn_slice(const NnTensor *x, int64_t axis, int64_t start, int64_t end, int64_t step,
                         NnTensor **y);

// Any layout that lies within the memory of x, in the terms of NnTensorInfo.
NN_API NnResult nn_as_strided(const NnTensor *x, const int64_t *shape, const int64_t *strides,
                              size_t rank, int64_t offset, NnTensor **y);

// ---- Copies -------------------------------------------------------------------------------------

// The same values in other memory.
NN_API NnResult nn_copy(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_copy_into(const NnTensor *x, NnTensor *y, double factor);

// x in another dtype, which is y's in the _into form. Floats round to nearest even. A float becomes
// an integer by truncating and saturating, with 0 for NaN.
NN_API NnResult nn_cast(const NnTensor *x, int32_t dtype, NnTensor **y);
NN_API NnResult nn_cast_into(const NnTensor *x, NnTensor *y, double factor);

// The tensors one after another along an axis.
NN_API NnResult nn_cat(const NnTensor *const *x, size_t count, int64_t axis, NnTensor **y);
NN_API NnResult nn_cat_into(const NnTensor *const *x, size_t count, int64_t axis, NnTensor *y,
                            double factor);

// The part of target from start along an axis becomes scale * part + source.
NN_API NnResult nn_slice_assign(NnTensor *target, const NnTensor *source, int64_t axis,
                                int64_t start, double scale);

// ---- Functions of one element -------------------------------------------------------------------

// For floats and integers. round takes halves to the even integer. isnan gives bool. relu6 keeps x
// within 0 and 6.
NN_API NnResult nn_neg(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_neg_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_abs(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_abs_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_sign(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_sign_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_floor(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_floor_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_ceil(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_ceil_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_round(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_round_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_isnan(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_isnan_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_relu(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_relu_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_relu6(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_relu6_into(const NnTensor *x, NnTensor *y, double factor);

// For floats. rsqrt is 1 / sqrt(x), silu is x * sigmoid(x), and gelu_tanh approximates gelu.
NN_API NnResult nn_sqrt(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_sqrt_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_rsqrt(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_rsqrt_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_exp(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_exp_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_log(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_log_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_log1p(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_log1p_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_sin(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_sin_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_cos(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_cos_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_atan(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_atan_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_tanh(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_tanh_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_sigmoid(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_sigmoid_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_erf(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_erf_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_silu(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_silu_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_gelu(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_gelu_into(const NnTensor *x, NnTensor *y, double factor);
NN_API NnResult nn_gelu_tanh(const NnTensor *x, NnTensor **y);
NN_API NnResult nn_gelu_tanh_into(const NnTensor *x, NnTensor *y, double factor);

// x kept within min and max, of which either can be NN_NONE.
NN_API NnResult nn_clamp(const NnTensor *x, double min, double max, NnTensor **y);
NN_API NnResult nn_clamp_into(const NnTensor *x, double min, double max, NnTensor *y,
                              double factor);

// dy times the slope of the NN_ACTIVATION_ kind. saved is the activation's output for relu, relu6,
// tanh and sigmoid, and its input for silu, gelu and gelu_tanh.
NN_API NnResult nn_activation_backward(const NnTensor *saved, const NnTensor *dy, int32_t kind,
                                       NnTensor **dx);
NN_API NnResult nn_activation_backward_into(const NnTensor *saved, const NnTensor *dy, int32_t kind,
                                            NnTensor *dx, double factor);

// ---- Functions of two elements ------------------------------------------------------------------
//
// nn_OP_scalar takes a number for b, and nn_scalar_OP one for a. Neither uploads anything.

// Arithmetic. Integers divide by truncating.
NN_API NnResult nn_add(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_add_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_add_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_add_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_sub(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_sub_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_sub_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_sub_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_scalar_sub(double a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_scalar_sub_into(double a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_mul(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_mul_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_mul_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_mul_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_div(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_div_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_div_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_div_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_scalar_div(double a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_scalar_div_into(double a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_pow(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_pow_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_pow_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_pow_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_scalar_pow(double a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_scalar_pow_into(double a, const NnTensor *b, NnTensor *y, double factor);

// The smaller or the larger one, or NaN if either is.
NN_API NnResult nn_minimum(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_minimum_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_minimum_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_minimum_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_maximum(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_maximum_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_maximum_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_maximum_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);

// Comparisons, which give bool.
NN_API NnResult nn_eq(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_eq_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_eq_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_eq_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_ne(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_ne_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_ne_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_ne_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_lt(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_lt_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_lt_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_lt_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_le(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_le_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_le_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_le_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_gt(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_gt_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_gt_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_gt_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);
NN_API NnResult nn_ge(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_ge_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);
NN_API NnResult nn_ge_scalar(const NnTensor *a, double b, NnTensor **y);
NN_API NnResult nn_ge_scalar_into(const NnTensor *a, double b, NnTensor *y, double factor);

// a where the bool condition holds, and otherwise b.
NN_API NnResult nn_where(const NnTensor *condition, const NnTensor *a, const NnTensor *b,
                         NnTensor **y);
NN_API NnResult nn_where_into(const NnTensor *condition, const NnTensor *a, const NnTensor *b,
                              NnTensor *y, double factor);

// value where the bool mask holds, and otherwise x.
NN_API NnResult nn_masked_fill(const NnTensor *x, const NnTensor *mask, double value, NnTensor **y);
NN_API NnResult nn_masked_fill_into(const NnTensor *x, const NnTensor *mask, double value,
                                    NnTensor *y, double factor);

// ---- Reductions ---------------------------------------------------------------------------------
//
// With axis_count 0 they reduce all axes. With keepdim those axes stay, with length 1.

// The sum, which is i64 for bools; the sum of the magnitudes; and the mean.
NN_API NnResult nn_sum(const NnTensor *x, const int64_t *axes, size_t axis_count, int32_t keepdim,
                       NnTensor **y);
NN_API NnResult nn_sum_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                            int32_t keepdim, NnTensor *y, double factor);
NN_API NnResult nn_sum_abs(const NnTensor *x, const int64_t *axes, size_t axis_count,
                           int32_t keepdim, NnTensor **y);
NN_API NnResult nn_sum_abs_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                                int32_t keepdim, NnTensor *y, double factor);
NN_API NnResult nn_mean(const NnTensor *x, const int64_t *axes, size_t axis_count, int32_t keepdim,
                        NnTensor **y);
NN_API NnResult nn_mean_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                             int32_t keepdim, NnTensor *y, double factor);

// The largest or the smallest element, or NaN if there is one.
NN_API NnResult nn_max(const NnTensor *x, const int64_t *axes, size_t axis_count, int32_t keepdim,
                       NnTensor **y);
NN_API NnResult nn_max_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                            int32_t keepdim, NnTensor *y, double factor);
NN_API NnResult nn_min(const NnTensor *x, const int64_t *axes, size_t axis_count, int32_t keepdim,
                       NnTensor **y);
NN_API NnResult nn_min_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                            int32_t keepdim, NnTensor *y, double factor);

// The variance: biased with correction 0, and unbiased with 1.
NN_API NnResult nn_var(const NnTensor *x, const int64_t *axes, size_t axis_count, int32_t keepdim,
                       double correction, NnTensor **y);
NN_API NnResult nn_var_into(const NnTensor *x, const int64_t *axes, size_t axis_count,
                            int32_t keepdim, double correction, NnTensor *y, double factor);

// Where the first NaN is, or else the first largest or smallest element, as i64.
NN_API NnResult nn_argmax(const NnTensor *x, int64_t axis, int32_t keepdim, NnTensor **y);
NN_API NnResult nn_argmax_into(const NnTensor *x, int64_t axis, int32_t keepdim, NnTensor *y,
                               double factor);
NN_API NnResult nn_argmin(const NnTensor *x, int64_t axis, int32_t keepdim, NnTensor **y);
NN_API NnResult nn_argmin_into(const NnTensor *x, int64_t axis, int32_t keepdim, NnTensor *y,
                               double factor);

// ---- Products -----------------------------------------------------------------------------------

// [..., m, k] times [..., k, n]. The leading axes broadcast.
NN_API NnResult nn_matmul(const NnTensor *a, const NnTensor *b, NnTensor **y);
NN_API NnResult nn_matmul_into(const NnTensor *a, const NnTensor *b, NnTensor *y, double factor);

// pre = x * transpose(w) + b + residual, and y is its NN_ACTIVATION_. x is [..., in], w is
// [out, in] and b is [out]. b and residual are optional.
NN_API NnResult nn_linear(const NnTensor *x, const NnTensor *w, const NnTensor *b,
                          const NnTensor *residual, int32_t activation, NnTensor **y,
                          NnTensor **pre);
NN_API NnResult nn_linear_into(const NnTensor *x, const NnTensor *w, const NnTensor *b,
                               const NnTensor *residual, int32_t activation, NnTensor *y,
                               double y_factor, NnTensor *pre, double pre_factor);

// The gradients of linear without its activation. x is optional without dw, and w without dx.
NN_API NnResult nn_linear_backward(const NnTensor *x, const NnTensor *w, const NnTensor *dy,
                                   NnTensor **dx, NnTensor **dw, NnTensor **db);
NN_API NnResult nn_linear_backward_into(const NnTensor *x, const NnTensor *w, const NnTensor *dy,
                                        NnTensor *dx, double dx_factor, NnTensor *dw,
                                        double dw_factor, NnTensor *db, double db_factor);

// ---- Softmax ------------------------------------------------------------------------------------

// exp(x) / sum(exp(x)) along an axis, and its logarithm.
NN_API NnResult nn_softmax(const NnTensor *x, int64_t axis, NnTensor **y);
NN_API NnResult nn_softmax_into(const NnTensor *x, int64_t axis, NnTensor *y, double factor);
NN_API NnResult nn_log_softmax(const NnTensor *x, int64_t axis, NnTensor **y);
NN_API NnResult nn_log_softmax_into(const NnTensor *x, int64_t axis, NnTensor *y, double factor);

// Their gradients, from their result y.
NN_API NnResult nn_softmax_backward(const NnTensor *y, const NnTensor *dy, int64_t axis,
                                    NnTensor **dx);
NN_API NnResult nn_softmax_backward_into(const NnTensor *y, const NnTensor *dy, int64_t axis,
                                         NnTensor *dx, double factor);
NN_API NnResult nn_log_softmax_backward(const NnTensor *y, const NnTensor *dy, int64_t axis,
                                        NnTensor **dx);
NN_API NnResult nn_log_softmax_backward_into(const NnTensor *y, const NnTensor *dy, int64_t axis,
                                             NnTensor *dx, double factor);

// ---- Losses -------------------------------------------------------------------------------------
//
// Scores are [rows, columns], and labels and weights are [rows]. loss has rank 0, or is [rows] with
// NN_REDUCTION_NONE. A second output is the gradient of loss, or of its sum.

// What a loss does with the losses of its rows.

// Divides their sum by the number of rows that count. The mean of no rows is 0.
#define NN_REDUCTION_MEAN 0
// Adds them.
#define NN_REDUCTION_SUM 1
// Keeps them apart.
#define NN_REDUCTION_NONE 2

typedef struct NnNllLossOptions {
  size_t struct_size;
  // What becomes of the rows' losses. An NN_REDUCTION_ value.
  int64_t reduction;
  // What each row's loss is multiplied by.
  double scale;
  // The label, or NN_NO_INDEX, of rows that give no loss and are not counted.
  int64_t ignore_index;
} NnNllLossOptions;
#define NN_NLL_LOSS_DEFAULTS {sizeof(NnNllLossOptions), NN_REDUCTION_MEAN, 1.0, NN_NO_INDEX}

// A row's loss is -scale * logp[row, label].
NN_API NnResult nn_nll_loss(const NnTensor *logp, const NnTensor *labels,
                            const NnNllLossOptions *options, NnTensor **loss);
NN_API NnResult nn_nll_loss_into(const NnTensor *logp, const NnTensor *labels,
                                 const NnNllLossOptions *options, NnTensor *loss, double factor);

typedef struct NnNllLossBackwardOptions {
  size_t struct_size;
  // What became of the rows' losses. An NN_REDUCTION_ value.
  int64_t reduction;
  // What each row's loss was multiplied by.
  double scale;
  // The label, or NN_NO_INDEX, of rows that get no gradient and are not counted.
  int64_t ignore_index;
} NnNllLossBackwardOptions;
#define NN_NLL_LOSS_BACKWARD_DEFAULTS \
  {sizeof(NnNllLossBackwardOptions), NN_REDUCTION_MEAN, 1.0, NN_NO_INDEX}

// Its gradient, [rows, classes]. dy has the shape of loss.
NN_API NnResult nn_nll_loss_backward(const NnTensor *labels, const NnTensor *dy, int64_t classes,
                                     const NnNllLossBackwardOptions *options, NnTensor **dx);
NN_API NnResult nn_nll_loss_backward_into(const NnTensor *labels, const NnTensor *dy,
                                          int64_t classes, const NnNllLossBackwardOptions *options,
                                          NnTensor *dx, double factor);

typedef struct NnCrossEntropyOptions {
  size_t struct_size;
  // What becomes of the rows' losses. An NN_REDUCTION_ value.
  int64_t reduction;
  // The label, or NN_NO_INDEX, of rows that give no loss or gradient and are not counted.
  int64_t ignore_index;
} NnCrossEntropyOptions;
#define NN_CROSS_ENTROPY_DEFAULTS {sizeof(NnCrossEntropyOptions), NN_REDUCTION_MEAN, NN_NO_INDEX}

// A row's loss is -weight * log_softmax(logits)[label]. weights is optional.
NN_API NnResult nn_cross_entropy(const NnTensor *logits, const NnTensor *labels,
                                 const NnTensor *weights, const NnCrossEntropyOptions *options,
                                 NnTensor **loss, NnTensor **dlogits);
NN_API NnResult nn_cross_entropy_into(const NnTensor *logits, const NnTensor *labels,
                                      const NnTensor *weights, const NnCrossEntropyOptions *options,
                                      NnTensor *loss, double loss_factor, NnTensor *dlogits,
                                      double dlogits_factor);

// A row's loss is weight * mean((out - target)^2). weights is optional.
NN_API NnResult nn_mse(const NnTensor *out, const NnTensor *target, const NnTensor *weights,
                       int32_t reduction, NnTensor **loss, NnTensor **dout);
NN_API NnResult nn_mse_into(const NnTensor *out, const NnTensor *target, const NnTensor *weights,
                            int32_t reduction, NnTensor *loss, double loss_factor, NnTensor *dout,
                            double dout_factor);

// ---- Norms --------------------------------------------------------------------------------------

// y = (x - mean) * rstd * gamma + beta over the last axis, with rstd = 1 / sqrt(variance + eps).
// mean and rstd keep that axis with length 1. gamma and beta are optional.
NN_API NnResult nn_layer_norm(const NnTensor *x, const NnTensor *gamma, const NnTensor *beta,
                              double eps, NnTensor **y, NnTensor **mean, NnTensor **rstd);
NN_API NnResult nn_layer_norm_into(const NnTensor *x, const NnTensor *gamma, const NnTensor *beta,
                                   double eps, NnTensor *y, double y_factor, NnTensor *mean,
                                   double mean_factor, NnTensor *rstd, double rstd_factor);

// Its gradients. gamma is optional.
NN_API NnResult nn_layer_norm_backward(const NnTensor *x, const NnTensor *dy, const NnTensor *mean,
                                       const NnTensor *rstd, const NnTensor *gamma, NnTensor **dx,
                                       NnTensor **dgamma, NnTensor **dbeta);
NN_API NnResult nn_layer_norm_backward_into(const NnTensor *x, const NnTensor *dy,
                                            const NnTensor *mean, const NnTensor *rstd,
                                            const NnTensor *gamma, NnTensor *dx, double dx_factor,
                                            NnTensor *dgamma, double dgamma_factor, NnTensor *dbeta,
                                            double dbeta_factor);

typedef struct NnBatchNormOptions {
  size_t struct_size;
  // The batch's share in the new running statistics.
  double momentum;
  // What is added to the variance.
  double eps;
  // The activation. An NN_ACTIVATION_ value.
  int64_t activation;
} NnBatchNormOptions;
#define NN_BATCH_NORM_DEFAULTS {sizeof(NnBatchNormOptions), 0.1, 1e-5, NN_ACTIVATION_IDENTITY}

// Normalizes each channel, which is axis 1. All operands but x and y are [channels]. In training
// it uses the batch's statistics, and moves the running ones toward them in place; otherwise it
// uses the running ones. gamma and beta are optional, and so is that pair in training.
NN_API NnResult nn_batch_norm(const NnTensor *x, const NnTensor *gamma, const NnTensor *beta,
                              NnTensor *running_mean, NnTensor *running_var, int32_t training,
                              const NnBatchNormOptions *options, NnTensor **y, NnTensor **mean,
                              NnTensor **rstd);
NN_API NnResult nn_batch_norm_into(const NnTensor *x, const NnTensor *gamma, const NnTensor *beta,
                                   NnTensor *running_mean, NnTensor *running_var, int32_t training,
                                   const NnBatchNormOptions *options, NnTensor *y, double y_factor,
                                   NnTensor *mean, double mean_factor, NnTensor *rstd,
                                   double rstd_factor);

// Its gradients without the activation. gamma is optional.
NN_API NnResult nn_batch_norm_backward(const NnTensor *x, const NnTensor *dy, const NnTensor *mean,
                                       const NnTensor *rstd, const NnTensor *gamma,
                                       int32_t training, NnTensor **dx, NnTensor **dgamma,
                                       NnTensor **dbeta);
NN_API NnResult nn_batch_norm_backward_into(const NnTensor *x, const NnTensor *dy,
                                            const NnTensor *mean, const NnTensor *rstd,
                                            const NnTensor *gamma, int32_t training, NnTensor *dx,
                                            double dx_factor, NnTensor *dgamma,
                                            double dgamma_factor, NnTensor *dbeta,
                                            double dbeta_factor);

// ---- Convolution --------------------------------------------------------------------------------
//
// Images are [batch, channels, height, width], in any stride order. Pairs are height, then width.

typedef struct NnConv2dOptions {
  size_t struct_size;
  // The distance between windows.
  int64_t stride[2];
  // The zeros added on each side.
  int64_t padding[2];
  // The distance between a window's elements.
  int64_t dilation[2];
  // How many separate groups the channels form.
  int64_t groups;
  // The activation. The backward takes only identity. An NN_ACTIVATION_ value.
  int64_t activation;
} NnConv2dOptions;
#define NN_CONV2D_DEFAULTS \
  {sizeof(NnConv2dOptions), {1, 1}, {0, 0}, {1, 1}, 1, NN_ACTIVATION_IDENTITY}

// activation(correlation(x, w) + b + residual). w is [out, in / groups, rows, columns] and b is
// [out]. b and residual are optional.
NN_API NnResult nn_conv2d(const NnTensor *x, const NnTensor *w, const NnTensor *b,
                          const NnTensor *residual, const NnConv2dOptions *options, NnTensor **y);
NN_API NnResult nn_conv2d_into(const NnTensor *x, const NnTensor *w, const NnTensor *b,
                               const NnTensor *residual, const NnConv2dOptions *options,
                               NnTensor *y, double factor);

// Its gradients without the activation. In the _into form, x is optional without dw, and w without
// dx. With w alone, that makes a transposed convolution.
NN_API NnResult nn_conv2d_backward(const NnTensor *x, const NnTensor *w, const NnTensor *dy,
                                   const NnConv2dOptions *options, NnTensor **dx, NnTensor **dw,
                                   NnTensor **db);
NN_API NnResult nn_conv2d_backward_into(const NnTensor *x, const NnTensor *w, const NnTensor *dy,
                                        const NnConv2dOptions *options, NnTensor *dx,
                                        double dx_factor, NnTensor *dw, double dw_factor,
                                        NnTensor *db, double db_factor);

// ---- Pooling ------------------------------------------------------------------------------------

typedef struct NnPool2dOptions {
  size_t struct_size;
  // The border added on each side, at most half the window.
  int64_t padding[2];
  // Whether a last window may hang over the edge.
  int64_t ceil_mode;
  // Whether an average counts the border, as zeros.
  int64_t count_include_pad;
} NnPool2dOptions;
#define NN_POOL2D_DEFAULTS {sizeof(NnPool2dOptions), {0, 0}, 0, 1}

// The largest element of each window, and its gradient.
NN_API NnResult nn_max_pool2d(const NnTensor *x, const int64_t kernel[2], const int64_t stride[2],
                              const NnPool2dOptions *options, NnTensor **y);
NN_API NnResult nn_max_pool2d_into(const NnTensor *x, const int64_t kernel[2],
                                   const int64_t stride[2], const NnPool2dOptions *options,
                                   NnTensor *y, double factor);
NN_API NnResult nn_max_pool2d_backward(const NnTensor *x, const NnTensor *dy,
                                       const int64_t kernel[2], const int64_t stride[2],
                                       const NnPool2dOptions *options, NnTensor **dx);
NN_API NnResult nn_max_pool2d_backward_into(const NnTensor *x, const NnTensor *dy,
                                            const int64_t kernel[2], const int64_t stride[2],
                                            const NnPool2dOptions *options, NnTensor *dx,
                                            double factor);

// The mean of each window, and its gradient. That needs only the shape of x, which is optional in
// the _into form.
NN_API NnResult nn_avg_pool2d(const NnTensor *x, const int64_t kernel[2], const int64_t stride[2],
                              const NnPool2dOptions *options, NnTensor **y);
NN_API NnResult nn_avg_pool2d_into(const NnTensor *x, const int64_t kernel[2],
                                   const int64_t stride[2], const NnPool2dOptions *options,
                                   NnTensor *y, double factor);
NN_API NnResult nn_avg_pool2d_backward(const NnTensor *x, const NnTensor *dy,
                                       const int64_t kernel[2], const int64_t stride[2],
                                       const NnPool2dOptions *options, NnTensor **dx);
NN_API NnResult nn_avg_pool2d_backward_into(const NnTensor *x, const NnTensor *dy,
                                            const int64_t kernel[2], const int64_t stride[2],
                                            const NnPool2dOptions *options, NnTensor *dx,
                                            double factor);

// How many windows pooling puts along an axis of this length.
NN_API NnResult nn_pool_output_size(int64_t length, int64_t kernel, int64_t stride, int64_t padding,
                                    int32_t ceil_mode, int64_t *size);

// Output i takes input floor(i * in / out), in exact arithmetic.
#define NN_INTERPOLATION_NEAREST 0
// Output i takes input floor((i + 0.5) * in / out), in exact arithmetic.
#define NN_INTERPOLATION_NEAREST_EXACT 1
// Linear along each axis.
#define NN_INTERPOLATION_BILINEAR 2

// Resizes an image by an NN_INTERPOLATION_ mode, and its gradient. That needs only the shape of x,
// which is optional in the _into form. With align_corners, bilinear makes the centres of the corner
// pixels coincide.
NN_API NnResult nn_upsample2d(const NnTensor *x, const int64_t size[2], int32_t mode,
                              int32_t align_corners, NnTensor **y);
NN_API NnResult nn_upsample2d_into(const NnTensor *x, const int64_t size[2], int32_t mode,
                                   int32_t align_corners, NnTensor *y, double factor);
NN_API NnResult nn_upsample2d_backward(const NnTensor *x, const NnTensor *dy, const int64_t size[2],
                                       int32_t mode, int32_t align_corners, NnTensor **dx);
NN_API NnResult nn_upsample2d_backward_into(const NnTensor *x, const NnTensor *dy,
                                            const int64_t size[2], int32_t mode,
                                            int32_t align_corners, NnTensor *dx, double factor);

// ---- Tables -------------------------------------------------------------------------------------

// The rows of a table [rows, width] at these indices. y has their shape and then width.
NN_API NnResult nn_gather_rows(const NnTensor *table, const NnTensor *indices, NnTensor **y);
NN_API NnResult nn_gather_rows_into(const NnTensor *table, const NnTensor *indices, NnTensor *y,
                                    double factor);

// Adds rows, in the shape of that y, to the table in place. Repeated indices add up.
NN_API NnResult nn_scatter_add_rows(NnTensor *table, const NnTensor *indices, const NnTensor *rows);

// ---- Optimizers ---------------------------------------------------------------------------------
//
// They update the parameter p and their state in place, from the gradient g. All have one shape.

// v = momentum * v - lr * scale * g, and then p += v.
NN_API NnResult nn_sgd_update(NnTensor *p, const NnTensor *g, NnTensor *v, double lr,
                              double momentum, double scale);

typedef struct NnAdamOptions {
  size_t struct_size;
  // How much of the first moment is kept.
  double beta1;
  // How much of the second moment is kept.
  double beta2;
  // What is added to the divisor.
  double eps;
  // What the gradient is multiplied by.
  double scale;
  // What the parameter is multiplied by: AdamW's weight decay.
  double decay;
  // The inverse of the second moment's bias correction.
  double v_scale;
  // How much of the parameter is added to the gradient: Adam's weight decay.
  double l2;
} NnAdamOptions;
#define NN_ADAM_DEFAULTS {sizeof(NnAdamOptions), 0.9, 0.999, 1e-8, 1.0, 1.0, 1.0, 0.0}

// With h = scale * g + l2 * p: m = beta1 * m + (1 - beta1) * h, v = beta2 * v + (1 - beta2) * h^2,
// and then p = decay * p - rate * m / (sqrt(v_scale * v) + eps).
NN_API NnResult nn_adam_update(NnTensor *p, const NnTensor *g, NnTensor *m, NnTensor *v,
                               double rate, const NnAdamOptions *options);

// ---- Attention ----------------------------------------------------------------------------------

typedef struct NnAttentionOptions {
  size_t struct_size;
  // Whether a query sees only the keys up to its own position.
  int64_t causal;
  // What the scores are multiplied by. NN_NONE means 1 / sqrt(width).
  double scale;
} NnAttentionOptions;
#define NN_ATTENTION_DEFAULTS {sizeof(NnAttentionOptions), 0, NN_NONE}

// softmax(scale * q * transpose(k) + mask) * v on [batch, heads, positions, width]. k and v may
// have fewer heads, each serving a run of q's. The optional mask broadcasts, and is bool (true
// attends) or added. The last causal query sees every key. A query that sees no key gives zeros.
// lse is each query's log-sum-exp, [batch, heads, queries].
NN_API NnResult nn_attention(const NnTensor *q, const NnTensor *k, const NnTensor *v,
                             const NnTensor *mask, const NnAttentionOptions *options, NnTensor **y,
                             NnTensor **lse);
NN_API NnResult nn_attention_into(const NnTensor *q, const NnTensor *k, const NnTensor *v,
                                  const NnTensor *mask, const NnAttentionOptions *options,
                                  NnTensor *y, double y_factor, NnTensor *lse, double lse_factor);

// Its gradients. mask is optional. So are y and lse, which save computing them again.
NN_API NnResult nn_attention_backward(const NnTensor *q, const NnTensor *k, const NnTensor *v,
                                      const NnTensor *dy, const NnTensor *mask, const NnTensor *y,
                                      const NnTensor *lse, const NnAttentionOptions *options,
                                      NnTensor **dq, NnTensor **dk, NnTensor **dv);
NN_API NnResult nn_attention_backward_into(const NnTensor *q, const NnTensor *k, const NnTensor *v,
                                           const NnTensor *dy, const NnTensor *mask,
                                           const NnTensor *y, const NnTensor *lse,
                                           const NnAttentionOptions *options, NnTensor *dq,
                                           double dq_factor, NnTensor *dk, double dk_factor,
                                           NnTensor *dv, double dv_factor);

// ---- Programs -----------------------------------------------------------------------------------
//
// A program is a loop-free subset of C that runs as one fused pass, on any backend:
//
//   y0 = x0 > 0 ? x0 : w0 * x0;
//
// The inputs x0... broadcast, and may differ in dtype. The weights w0... are scalars, and a new
// value compiles nothing. They have y0's dtype, unless weight_dtypes gives an NN_DTYPE_ value or 0
// for each; it may be NULL. The code must set each of the outputs y0... on every path. New outputs
// have x0's dtype. Given ones have any, may be inputs too, and make inputs optional. factors may be
// NULL, for zeros. A fault in the code is NN_ERROR_PROGRAM, with its line and column. The page
// pointwise.md describes the language.

// Runs the code for each element.
NN_API NnResult nn_pointwise(const char *code, const NnTensor *const *inputs, size_t input_count,
                             const double *weights, const int32_t *weight_dtypes,
                             size_t weight_count, NnTensor **outputs, size_t output_count);
NN_API NnResult nn_pointwise_into(const char *code, const NnTensor *const *inputs,
                                  size_t input_count, const double *weights,
                                  const int32_t *weight_dtypes, size_t weight_count,
                                  NnTensor *const *outputs, const double *factors,
                                  size_t output_count);

// Runs the code for each element and folds its results along the axes, or all of them for an
// axis_count of 0. The outputs keep those axes with length 1. init sets each reduce_yN, and combine
// folds yN into it. combine also merges partial results, in order, so it must be associative. Each
// output becomes alpha * reduced + beta * output. alphas may be NULL, for ones, and betas, for
// zeros.
NN_API NnResult nn_pointwise_reduce(const char *code, const char *init, const char *combine,
                                    const NnTensor *const *inputs, size_t input_count,
                                    const double *weights, const int32_t *weight_dtypes,
                                    size_t weight_count, const int64_t *axes, size_t axis_count,
                                    NnTensor **outputs, const double *alphas, size_t output_count);
NN_API NnResult nn_pointwise_reduce_into(const char *code, const char *init, const char *combine,
                                         const NnTensor *const *inputs, size_t input_count,
                                         const double *weights, const int32_t *weight_dtypes,
                                         size_t weight_count, const int64_t *axes,
                                         size_t axis_count, NnTensor *const *outputs,
                                         const double *alphas, const double *betas,
                                         size_t output_count);

// ---- Calls by name ------------------------------------------------------------------------------

// Runs any operation, so that a binding needs few functions.
//
// backend   may be NULL, unless there is no tensor to tell it.
// inputs    are in the order of the typed call. An absent one is NULL, or left off the end.
// params    each read "name=value", with the names of the typed call and its options: "axis=-1",
//           "stride=2,1", "shape=", "activation=relu", "causal=true", "eps=1e-5", "min=-inf".
//           Integers are exact to 64 bits. These names are there too:
//             an input's   a number in place of that NULL input, as in "b=0.5" for mul
//             factor       the factors of the given outputs: one for all, or one for each
//             skip         the outputs that you do not want, by name, as in "skip=dx,db"
//             code, init, combine, weights, weight_dtypes, alpha   for the programs
// outputs   An entry that is not NULL is written into, as in an _into form. One that is NULL gets
//           a new tensor, which you free, unless it is skipped or needs an absent input. Outputs
//           past output_count are skipped too. Those that the operation updates in place are not
//           listed. On failure the entries are as they were.
NN_API NnResult nn_call(const NnBackend *backend, const char *operation,
                        const NnTensor *const *inputs, size_t input_count,
                        const char *const *params, size_t param_count, NnTensor **outputs,
                        size_t output_count);

// The operations that nn_call knows, as static JSON text. Later versions may add keys.
//
//   [{"name": "softmax", "inputs": [{"name": "x", "optional": false, "variadic": false}],
//     "params": [{"name": "axis", "required": true}], "outputs": [{"name": "y", ...}]}, ...]
NN_API const char *nn_operations(void);

#ifdef __cplusplus
}
#endif

#endif
