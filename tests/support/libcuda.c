/* A stand-in for the CUDA driver and NVML, steered by files in $STANDIN_DIR:
 *   cuda_uuids    one GPU UUID a line
 *   cuda_fault    "corrupt N" (GPU N, or -1 for all), "init CODE", "init_once CODE",
 *                 "context CODE", "hang 0" or "busy N" (GPUs below N are in use)
 *   cuda_settings "NAME GPU VALUE" a line (-1 for all; the last wins): see gpu_libraries.py
 * Work takes no real time. It advances the GPU's simulated clock, which events read.
 * It appends the GPU that got a context to cuda_used.
 * Where the toolkit is installed, cuda.h checks these signatures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef WITH_CUDA_H
#include <cuda.h>
#undef cuDeviceGetUuid
#undef cuEventElapsedTime
#else
typedef int CUresult, CUdevice, CUdevice_attribute;
typedef void *CUcontext, *CUevent, *CUstream;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
#endif

static char uuids[16][48], fault[16];
static int count, argument, setting_count;
static _Thread_local int current = -1;
static struct { char name[32]; int gpu; double value; } settings[256];
static struct gpu { double seconds; int clears; void *pinned; } gpus[16];
struct event { int gpu; double seconds; };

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
    if ((file = fopen(path_of("cuda_settings"), "r"))) {
        int n = 0;
        while (n < 256 && fscanf(file, "%31s %d %lf", settings[n].name, &settings[n].gpu,
                                 &settings[n].value) == 3) n++;
        setting_count = n;
        fclose(file);
    }
}

static double setting_of(int gpu, const char *name, double otherwise) {
    for (int i = setting_count - 1; i >= 0; i--)
        if ((settings[i].gpu < 0 || settings[i].gpu == gpu) && !strcmp(settings[i].name, name))
            return settings[i].value;
    return otherwise;
}

/* These four are for the stand-in cuBLAS too. */
int standin_gpu(void) { return current; }
int standin_clears(void) { return gpus[current].clears; }
void standin_spend(double seconds) { gpus[current].seconds += seconds; }
double standin_setting(const char *name, double otherwise) {
    return setting_of(current, name, otherwise);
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

CUresult cuDriverGetVersion(int *version) {
    *version = setting_of(-1, "driver_version", 13000);
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    int capability = setting_of(device, "capability", 90);
    *value = attribute == 75 ? capability / 10 : capability % 10;
    return attribute == 75 || attribute == 76 ? 0 : 1;
}

/* Unlike cuCtxCreate, it does not make the context current. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    int before = current;
    CUresult result = cuCtxCreate_v2(context, 0, device);
    current = before;
    *context = (CUcontext)&gpus[device];
    return result ? result : (CUresult)setting_of(device, "context_error", 0);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return device < count ? 0 : 101; }

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context ? (struct gpu *)context - gpus : -1;
    return 0;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = *total = standin_setting("free_bytes", 128 * 1024);
    return current < 0 ? 201 : 0;
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned int flags) {
    if (current < 0) return 201;
    *memory = gpus[current].pinned = malloc(size);
    return flags ? 1 : 0;
}

CUresult cuMemFreeHost(void *memory) {
    gpus[current].pinned = NULL;
    free(memory);
    return 0;
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t size) {
    if (current < 0) return 201;
    memset((void *)to, value, size);
    gpus[current].clears++;
    return 0;
}

static CUresult timed_copy(void *to, const void *from, size_t size, CUstream stream,
                           const char *metric, double gb_s) {
    char fault_name[32];
    if (current < 0 || stream) return 201;
    snprintf(fault_name, sizeof fault_name, "wrong_%s", metric);
    memcpy(to, from, size);
    if (standin_setting(fault_name, 0)) ((char *)to)[size / 2] ^= 1;
    standin_spend(size / 1e9 / standin_setting(metric, gb_s) / standin_setting("speed", 1));
    return 0;
}

static int is_pinned(const void *memory) { return current >= 0 && memory == gpus[current].pinned; }

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return is_pinned(from) ? timed_copy((void *)to, from, size, stream, "h2d_pinned_gb_s", 55)
                           : timed_copy((void *)to, from, size, stream, "h2d_pageable_gb_s", 12);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return is_pinned(to) ? timed_copy(to, (void *)from, size, stream, "d2h_pinned_gb_s", 54)
                         : timed_copy(to, (void *)from, size, stream, "d2h_pageable_gb_s", 15);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    CUresult result = timed_copy((void *)to, (void *)from, size, stream, "memory_gb_s", 2800);
    /* Reading takes as long as writing did. */
    if (!result)
        standin_spend(size / 1e9 / standin_setting("memory_gb_s", 2800) /
                      standin_setting("speed", 1));
    return result;
}

CUresult cuEventCreate(CUevent *handle, unsigned int flags) {
    struct event *event = calloc(1, sizeof *event);
    event->gpu = current;
    *handle = (CUevent)event;
    return current < 0 ? 201 : flags > 1 ? 1 : 0;
}

CUresult cuEventDestroy_v2(CUevent event) { free(event); return 0; }

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    struct event *event = (struct event *)handle;
    if (event->gpu != current || stream) return 400;
    event->seconds = gpus[current].seconds;
    return 0;
}

/* Where a real GPU's faults surface, as launches return before the work is done. */
CUresult cuEventSynchronize(CUevent event) {
    return event ? (CUresult)standin_setting("cuda_error", 0) : 400;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = 1000 * (((struct event *)end)->seconds - ((struct event *)start)->seconds);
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
