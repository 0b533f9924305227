/* Stands in for NVIDIA's library: two GPUs, of which the second has no figure for its use. */
#include <stdio.h>

typedef unsigned long long wide;
enum { OK, NOT_SUPPORTED = 3 };

int nvmlInitWithFlags(int flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { return *gpu = index + 1, OK; }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { return sprintf(name, "Model"), OK; }
int nvmlDeviceGetUUID(long gpu, char *id, unsigned size) { return sprintf(id, "GPU-%ld", gpu), OK; }
int nvmlDeviceGetMemoryInfo_v2(long gpu, wide *fields) { return fields[4] = 5ULL << 30, OK; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { return *milliwatts = 250500, OK; }
int nvmlDeviceGetClockInfo(long gpu, int kind, unsigned *mhz) { return *mhz = 1000 * kind, OK; }
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *c) { return *c = 61, OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, wide *bits) { return *bits = 0x4, OK; }

int nvmlDeviceGetUtilizationRates(long gpu, unsigned *rates) {
    rates[0] = 97, rates[1] = 40;
    return gpu == 1 ? OK : NOT_SUPPORTED;
}
