/* A stand-in for the CUDA driver and NVML, steered by files in $STANDIN_DIR:
 *   cuda_uuids    one GPU UUID a line
 *   cuda_fault    "corrupt N" (GPU N, or -1 for all), "init CODE", "init_once CODE",
 *                 "context CODE", "hang 0" or "busy N" (GPUs below N are in use)
 * It appends the GPU that got a context to cuda_used.
 * Where the toolkit is installed, cuda.h checks these signatures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef WITH_CUDA_H
#include <cuda.h>
#undef cuDeviceGetUuid
#else
typedef int CUresult, CUdevice;
typedef void *CUcontext;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
#endif

static char uuids[16][48], fault[16];
static int count, argument, current = -1;

static const char *path_of(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_DIR"), name);
    return path;
}

static int is(const char *name) { return strcmp(fault, name) == 0; }

static void load(void) {
    FILE *file = fopen(path_of("cuda_uuids"), "r");
    for (count = 0; count < 16 && fscanf(file, "%47s", uuids[count]) == 1; count++) {}
    fclose(file);
    if ((file = fopen(path_of("cuda_fault"), "r"))) {
        if (fscanf(file, "%15s %d", fault, &argument) != 2) abort();
        fclose(file);
    }
}

CUresult cuInit(unsigned int flags) {
    load();
    if (is("init_once")) unlink(path_of("cuda_fault"));
    return flags ? 1 : is("init") || is("init_once") ? argument : 0;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : "CUDA_ERROR_UNKNOWN";
    return 0;
}

CUresult cuDeviceGetCount(int *result) { *result = count; return 0; }

/* CUDA need not number GPUs as nvidia-smi does, so this one numbers them backwards. */
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = count - 1 - ordinal;
    return ordinal < count ? 0 : 101;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    const char *text = uuids[device] + 4;
    for (int i = 0; i < 16; i++, text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
    return 0;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device) {
    FILE *used = fopen(path_of("cuda_used"), "a");
    fprintf(used, "%d\n", device);
    fclose(used);
    while (is("hang")) pause();
    *context = (CUcontext)&current;
    current = device;
    return flags ? 1 : is("context") ? argument : 0;
}

CUresult cuCtxDestroy_v2(CUcontext context) { return context == (CUcontext)&current ? 0 : 201; }

CUresult cuMemAlloc_v2(CUdeviceptr *memory, size_t size) {
    *memory = (CUdeviceptr)malloc(size);
    return current < 0 ? 201 : 0;
}

CUresult cuMemFree_v2(CUdeviceptr memory) { free((void *)memory); return 0; }

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    memcpy((void *)to, from, size);
    if (is("corrupt") && (argument < 0 || argument == current)) ((char *)to)[size - 1] ^= 4;
    return 0;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    memcpy(to, (void *)from, size);
    return 0;
}

int nvmlInit_v2(void) { load(); return 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    for (int i = 0; i < count; i++)
        if (strcmp(uuid, uuids[i]) == 0) { *handle = uuids[i]; return 0; }
    return 6;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *handle, unsigned int *found, void *list) {
    *found = is("busy") && (char (*)[48])handle - uuids < argument;
    return *found && !list ? 7 : 0;
}
