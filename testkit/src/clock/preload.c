/* Preloaded into a server, so that its wall clock follows the file named in FAKE_CLOCK_FILE.
 *
 * libfaketime can't do this job: it sets itself up on the first clock call, which jemalloc makes
 * while it is starting, and the two deadlock. Here such early calls get the real time. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define MILLION 1000000

/* The time is `micros`, plus the real time if `running`. */
struct setting {
    int64_t running, micros;
};

/* The writer fills the spare setting and then flips `current`, so no read is torn. */
static const volatile struct {
    int64_t current;
    struct setting settings[2];
} *file;

static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void attach(void) {
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    int descriptor = open(getenv("FAKE_CLOCK_FILE"), O_RDONLY);
    void *mapping = mmap(NULL, sizeof *file, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) abort();
    close(descriptor);
    file = mapping;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!file) return syscall(SYS_clock_gettime, clock, now);
    int outcome = real_clock_gettime(clock, now);
    if (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE) return outcome;
    struct setting setting = file->settings[file->current];
    int64_t micros = setting.micros;
    if (setting.running) micros += now->tv_sec * MILLION + now->tv_nsec / 1000;
    *now = (struct timespec){micros / MILLION, micros % MILLION * 1000};
    return outcome;
}

int gettimeofday(struct timeval *now, void *zone) {
    if (zone) syscall(SYS_gettimeofday, NULL, zone);
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *copy) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    if (copy) *copy = exact.tv_sec;
    return exact.tv_sec;
}

/* Valkey loads modules with RTLD_DEEPBIND, which would give them the real clock. */
void *dlopen(const char *path, int flags) {
    void *(*real_dlopen)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    return real_dlopen(path, flags & ~RTLD_DEEPBIND);
}
