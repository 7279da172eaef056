/* Preloaded into Valkey, whose main and I/O threads spin while they wait for each other. With
 * fewer cores than threads, each handover then costs a whole time slice.
 *
 * Both loops unlock a mutex on every turn, so that is where a thread can be made to leave its
 * core. One that has work to do rarely gets there. sched_yield doesn't help. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#define UNLOCKS_PER_NAP 32

/* Any other model may allocate on first use, and the allocator unlocks mutexes. */
static __thread unsigned unlocks __attribute__((tls_model("initial-exec")));

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    static int (*real_unlock)(pthread_mutex_t *);
    if (!real_unlock) real_unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    int outcome = real_unlock(mutex);
    if (++unlocks % UNLOCKS_PER_NAP == 0) {
        int callers_errno = errno;
        usleep(1);
        errno = callers_errno;
    }
    return outcome;
}
