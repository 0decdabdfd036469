// A libcuda that describes a card and runs nothing, so that the real backend can open it, plan for it and compile
// for it with a real NVRTC. It tells standard error of each module, graph and launch.
//
//   MOCK_CAPABILITY  the compute capability, such as 12.0
//   MOCK_DRIVER      the driver's CUDA version, such as 12.8
//   MOCK_GPC_SIZE    the multiprocessors of each of its two GPCs
//   MOCK_FULL_AT     the call that finds no memory left

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Status { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, NOT_SUPPORTED = 801, INVALID_CLUSTER_SIZE = 912 };

enum Attribute {
    MULTIPROCESSORS = 16,
    L2_BYTES = 38,
    MAJOR = 75,
    MINOR = 76,
    SHARED_BYTES = 97,
    HAS_CLUSTERS = 120,
};

enum { GPCS = 2, CLUSTER_DIMENSION = 4, RESERVED_SHARED_BYTES = 1024 };

struct LaunchAttribute {
    uint32_t id, padding, value[16];
};

struct LaunchConfig {
    uint32_t grid[3], block[3], shared_bytes;
    void* stream;
    const struct LaunchAttribute* attributes;
    uint32_t attribute_count;
};

struct Version {
    int major, minor;
};

static struct Version version_in(const char* variable) {
    struct Version version = {0};
    sscanf(getenv(variable), "%d.%d", &version.major, &version.minor);
    return version;
}

static int gpc_size(void) { return atoi(getenv("MOCK_GPC_SIZE")); }

static int shared_bytes(void) {
    const int major = version_in("MOCK_CAPABILITY").major;
    return (major == 8 || major == 12 ? 99 : 227) << 10;
}

static int cluster_size(const struct LaunchConfig* config) {
    for (uint32_t index = 0; index < config->attribute_count; ++index) {
        if (config->attributes[index].id == CLUSTER_DIMENSION) return config->attributes[index].value[0];
    }
    return 1;
}

static enum Status status_of(const char* call) {
    const char* full_at = getenv("MOCK_FULL_AT");
    return full_at && strcmp(full_at, call) == 0 ? OUT_OF_MEMORY : SUCCESS;
}

// No handle is ever looked into.
static char anything;

#define DOES_NOTHING(call) \
    enum Status call() { return status_of(#call); }
#define GIVES_HANDLE(call) \
    enum Status call(void** handle) { return *handle = &anything, status_of(#call); }

DOES_NOTHING(cuInit)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuCtxSynchronize)
DOES_NOTHING(cuDevicePrimaryCtxRelease_v2)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuGraphAddDependencies_v2)
DOES_NOTHING(cuGraphDestroy)
DOES_NOTHING(cuGraphExecDestroy)
DOES_NOTHING(cuGraphExecKernelNodeSetParams_v2)
DOES_NOTHING(cuGraphKernelNodeSetAttribute)
DOES_NOTHING(cuGraphRetainUserObject)
DOES_NOTHING(cuMemFree_v2)
DOES_NOTHING(cuMemcpyHtoDAsync_v2)
DOES_NOTHING(cuMemsetD8Async)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuStreamSynchronize)
DOES_NOTHING(cuTensorMapEncodeTiled)
DOES_NOTHING(cuThreadExchangeStreamCaptureMode)
GIVES_HANDLE(cuCtxGetCurrent)
GIVES_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_HANDLE(cuGraphAddKernelNode_v2)
GIVES_HANDLE(cuGraphCreate)
GIVES_HANDLE(cuGraphInstantiateWithFlags)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cuStreamCreate)
GIVES_HANDLE(cuUserObjectCreate)

// Later NVRTCs ask this, to share the driver's cache of compiled code.
enum Status cuGetExportTable(void) { return NOT_SUPPORTED; }

enum Status cuGetErrorString(int status, const char** text) {
    *text = "the mock refused";
    return SUCCESS;
}

enum Status cuDriverGetVersion(int* number) {
    const struct Version driver = version_in("MOCK_DRIVER");
    *number = 1000 * driver.major + 10 * driver.minor;
    return SUCCESS;
}

enum Status cuDeviceGetCount(int* count) {
    *count = 1;
    return SUCCESS;
}

enum Status cuDeviceGet(int* device, int ordinal) {
    *device = ordinal;
    return SUCCESS;
}

enum Status cuDeviceGetName(char* name, int room) {
    snprintf(name, room, "Mock card");
    return SUCCESS;
}

static int attribute_value(enum Attribute attribute) {
    const struct Version capability = version_in("MOCK_CAPABILITY");
    switch (attribute) {
        case MULTIPROCESSORS: return GPCS * gpc_size();
        case L2_BYTES: return 32 << 20;
        case MAJOR: return capability.major;
        case MINOR: return capability.minor;
        case SHARED_BYTES: return shared_bytes();
        case HAS_CLUSTERS: return capability.major >= 9;
        default: return 0;
    }
}

enum Status cuDeviceGetAttribute(int* value, enum Attribute attribute) {
    *value = attribute_value(attribute);
    return SUCCESS;
}

enum Status cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    *least = 0;
    *greatest = -1;
    return SUCCESS;
}

enum Status cuFuncGetAttribute(int* value) {
    *value = 0;
    return SUCCESS;
}

enum Status cuStreamIsCapturing(void* stream, int* is_capturing) {
    *is_capturing = 0;
    return SUCCESS;
}

enum Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
    static _Atomic uint64_t next = 1 << 20;
    const uint64_t rounded = (bytes + 255) / 256 * 256;
    *address = (next += rounded) - rounded;
    return status_of(__func__);
}

enum Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes) {
    memset(to, 0, bytes);
    return SUCCESS;
}

enum Status cuModuleLoadData(void** module, const char* image) {
    *module = &anything;
    if (memcmp(image, "\177ELF", 4) == 0) {
        fprintf(stderr, "mock: loaded a cubin\n");
        return status_of(__func__);
    }
    const char* target = strstr(image, ".target ");
    if (!target) return INVALID_IMAGE;
    fprintf(stderr, "mock: loaded PTX with %.*s\n", (int)strcspn(target, "\n"), target);
    return status_of(__func__);
}

enum Status cuOccupancyMaxActiveClusters(int* count, void* function, const struct LaunchConfig* config) {
    const int blocks_each = (shared_bytes() + RESERVED_SHARED_BYTES) / (config->shared_bytes + RESERVED_SHARED_BYTES);
    *count = GPCS * (gpc_size() * blocks_each / cluster_size(config));
    return *count > 0 ? SUCCESS : INVALID_CLUSTER_SIZE;
}

enum Status cuLaunchKernelEx(const struct LaunchConfig* config) {
    fprintf(stderr, "mock: launched a kernel\n");
    return cluster_size(config) > gpc_size() ? INVALID_CLUSTER_SIZE : status_of(__func__);
}

enum Status cuGraphLaunch(void) {
    fprintf(stderr, "mock: launched a graph\n");
    return SUCCESS;
}
