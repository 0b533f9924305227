// Preloaded, it makes the monotonic clock gain 100 ppm from the moment DRIFT_FROM_NS.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    static long long from;
    if (!real) {
        from = atoll(getenv("DRIFT_FROM_NS"));
        real = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int status = real(clock, time);
    if (clock == CLOCK_MONOTONIC) {
        long long now = time->tv_sec * 1000000000LL + time->tv_nsec;
        now += (now - from) / 10000;
        *time = (struct timespec){now / 1000000000, now % 1000000000};
    }
    return status;
}
