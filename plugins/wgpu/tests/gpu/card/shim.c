/* Takes the place of the Vulkan loader, and changes what lavapipe does behind it.
 *
 * With IS_STUB as 0 it computes as a card does: a division is a reciprocal and a product, and subnormal
 * numbers are flushed. With 1 it compiles and runs nothing, which leaves the host's work.
 * LOADER is the path of the real loader. */

#define _GNU_SOURCE
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>
#include <xmmintrin.h>

/* The numbers of SPIR-V's specification. */
enum {
    MAGIC = 0x07230203, HEADER_WORDS = 5, BOUND = 3,
    OP_MEMORY_MODEL = 14, OP_ENTRY_POINT = 15, OP_EXECUTION_MODE = 16, OP_CAPABILITY = 17,
    OP_TYPE_VOID = 19, OP_TYPE_FLOAT = 22, OP_TYPE_VECTOR = 23, OP_TYPE_FUNCTION = 33,
    OP_CONSTANT = 43, OP_CONSTANT_COMPOSITE = 44, OP_FUNCTION = 54, OP_FUNCTION_END = 56,
    OP_FMUL = 133, OP_FDIV = 136, OP_LABEL = 248, OP_RETURN = 253,
};

typedef struct {
    uint32_t *words;
    size_t count;
} Module;

static void append(Module *module, const uint32_t *words, size_t count) {
    memcpy(module->words + module->count, words, 4 * count);
    module->count += count;
}

static void emit(Module *module, uint32_t op, const uint32_t *operands, size_t count) {
    append(module, &(uint32_t){(count + 1) << 16 | op}, 1);
    append(module, operands, count);
}

#define EMIT(module, op, ...) \
    emit(module, op, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / 4)

static void write_empty_shader(Module *out) {
    enum { MAIN = 1, VOID, SIGNATURE, BLOCK, IDS };
    uint32_t name[2] = {0};
    memcpy(name, "main", 4);
    append(out, (uint32_t[]){MAGIC, 1 << 16, 0, IDS, 0}, HEADER_WORDS);
    EMIT(out, OP_CAPABILITY, 1 /* Shader */);
    EMIT(out, OP_MEMORY_MODEL, 0 /* Logical */, 1 /* GLSL450 */);
    EMIT(out, OP_ENTRY_POINT, 5 /* GLCompute */, MAIN, name[0], name[1]);
    EMIT(out, OP_EXECUTION_MODE, MAIN, 17 /* LocalSize */, 1, 1, 1);
    EMIT(out, OP_TYPE_VOID, VOID);
    EMIT(out, OP_TYPE_FUNCTION, SIGNATURE, VOID);
    EMIT(out, OP_FUNCTION, VOID, MAIN, 0, SIGNATURE);
    EMIT(out, OP_LABEL, BLOCK);
    append(out, (uint32_t[]){1 << 16 | OP_RETURN, 1 << 16 | OP_FUNCTION_END}, 2);
}

/* Copies a module, with a / b as a * (1 / b). Each type of f32 is followed by its constant 1. */
static void write_with_reciprocals(Module *out, const uint32_t *in, size_t count) {
    uint32_t *one_of_type = calloc(in[BOUND], 4);
    append(out, in, HEADER_WORDS);
    uint32_t *next_id = &out->words[BOUND];
    for (const uint32_t *at = in + HEADER_WORDS; at < in + count; at += *at >> 16) {
        uint32_t op = *at & 0xffff;
        if (op == OP_FDIV && one_of_type[at[1]]) {
            uint32_t type = at[1], reciprocal = (*next_id)++;
            EMIT(out, OP_FDIV, type, reciprocal, one_of_type[type], at[4]);
            EMIT(out, OP_FMUL, type, at[2], at[3], reciprocal);
            continue;
        }
        append(out, at, *at >> 16);
        if (op == OP_TYPE_FLOAT && at[2] == 32) {
            one_of_type[at[1]] = (*next_id)++;
            EMIT(out, OP_CONSTANT, at[1], one_of_type[at[1]], 0x3f800000);
        } else if (op == OP_TYPE_VECTOR && one_of_type[at[2]]) {
            uint32_t one = one_of_type[at[2]];
            one_of_type[at[1]] = (*next_id)++;
            uint32_t operands[] = {at[1], one_of_type[at[1]], one, one, one, one};
            emit(out, OP_CONSTANT_COMPOSITE, operands, 2 + at[3]);
        }
    }
    free(one_of_type);
}

static PFN_vkCreateShaderModule real_create_module;
static PFN_vkGetDeviceProcAddr real_device_function;

static VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo *given,
                              const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    /* No instruction grows to more than three times its length. */
    Module module = {malloc(3 * given->codeSize), 0};
    if (IS_STUB) {
        write_empty_shader(&module);
    } else {
        write_with_reciprocals(&module, given->pCode, given->codeSize / 4);
    }
    VkShaderModuleCreateInfo changed = *given;
    changed.pCode = module.words;
    changed.codeSize = 4 * module.count;
    VkResult result = real_create_module(device, &changed, allocator, made);
    free(module.words);
    return result;
}

static PFN_vkCreateBuffer real_create_buffer;
static int is_full;

/* From this call on, memory is full. */
void fill_memory(void) { is_full = 1; }

static VkResult create_buffer(VkDevice device, const VkBufferCreateInfo *wanted,
                              const VkAllocationCallbacks *allocator, VkBuffer *made) {
    return is_full ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real_create_buffer(device, wanted, allocator, made);
}

static void skip_dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    (void)commands, (void)x, (void)y, (void)z;
}

/* A thread inherits its maker's mode of arithmetic, and lavapipe makes its threads in these calls. */
#define FLUSHING(name, parameters, arguments)                            \
    static PFN_##name real_##name;                                       \
    static VkResult flushing_##name parameters {                         \
        unsigned mode = _mm_getcsr();                                    \
        _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | 0x40 /* and read as 0 */); \
        VkResult result = real_##name arguments;                         \
        _mm_setcsr(mode);                                                \
        return result;                                                   \
    }

FLUSHING(vkEnumeratePhysicalDevices, (VkInstance a, uint32_t *b, VkPhysicalDevice *c), (a, b, c))
FLUSHING(vkCreateDevice,
         (VkPhysicalDevice a, const VkDeviceCreateInfo *b, const VkAllocationCallbacks *c, VkDevice *d),
         (a, b, c, d))

static PFN_vkVoidFunction device_function(VkDevice device, const char *name);

static PFN_vkVoidFunction intercept(const char *name, PFN_vkVoidFunction found) {
#define REPLACE(function, real, replacement)    \
    if (found && !strcmp(name, #function)) {    \
        real = (PFN_##function)found;           \
        return (PFN_vkVoidFunction)replacement; \
    }
    REPLACE(vkGetDeviceProcAddr, real_device_function, device_function)
    REPLACE(vkCreateBuffer, real_create_buffer, create_buffer)
    REPLACE(vkCreateShaderModule, real_create_module, create_module)
    REPLACE(vkEnumeratePhysicalDevices, real_vkEnumeratePhysicalDevices, flushing_vkEnumeratePhysicalDevices)
    REPLACE(vkCreateDevice, real_vkCreateDevice, flushing_vkCreateDevice)
    return IS_STUB && !strcmp(name, "vkCmdDispatch") ? (PFN_vkVoidFunction)skip_dispatch : found;
}

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    return intercept(name, real_device_function(device, name));
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    static PFN_vkGetInstanceProcAddr real;
    if (!real) {
        /* The loader must find its own function of this name, and not this one. */
        *(void **)&real = dlsym(dlopen(LOADER, RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr");
    }
    return intercept(name, real(instance, name));
}
