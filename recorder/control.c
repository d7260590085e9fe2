/* The lock, and the calls by which the probe starts, reads and stops the recorder. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "recorder.h"

#define SPINS 200
/* A thread waits at least two seconds for the lock. A signal handler may have jumped out while it had the lock. */
#define MOST_NAPS 20000

/* Linux has had these since 4.14, but older C libraries do not name them. */
#define WIPE_ON_FORK 18
#define MEMFD_CLOEXEC 1

struct state state;
/* The lock is outside `state`, so that only a fork clears it. A slow thread may hold it while the recorder stops and
 * starts again.
 */
static struct {
    _Atomic bool is_locked;
} __attribute__((aligned(65536))) mutex;
/* Any other model of thread-local storage calls malloc. */
__thread struct thread thread __attribute__((tls_model("initial-exec")));

double seconds_by(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double monotonic(void)
{
    return seconds_by(CLOCK_MONOTONIC);
}

static bool is_on(void)
{
    return atomic_load_explicit(&state.is_on, memory_order_acquire);
}

/* Returns false if the recorder is off, or if this is a signal handler that has interrupted the recorder. */
bool lock(void)
{
    if (thread.is_inside || !is_on())
        return false;
    thread.is_inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    for (int tries = 0; is_on(); tries++) {
        if (!atomic_exchange_explicit(&mutex.is_locked, true, memory_order_acquire)) {
            if (is_on())
                return true;
            atomic_store_explicit(&mutex.is_locked, false, memory_order_release);
        } else if (tries > SPINS + MOST_NAPS) {
            state.has_stalled = true;
            state.is_on = false;
        } else if (tries > SPINS) {
            int error = errno;
            syscall(SYS_nanosleep, &(struct timespec){0, 100000}, NULL); /* libc's nanosleep is a cancellation point. */
            errno = error;
        }
    }
    thread.is_inside = false;
    return false;
}

void unlock(void)
{
    atomic_store_explicit(&mutex.is_locked, false, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    thread.is_inside = false;
}

static void wipe_state(void)
{
    if (madvise(&state, sizeof state, MADV_DONTNEED))
        memset((void *)&state, 0, sizeof state);
}

static void after_fork(void)
{
    wipe_state();
    mutex.is_locked = false;
}

static void prepare_for_forks(void)
{
    madvise(&state, sizeof state, MADV_NOHUGEPAGE);
    if (madvise(&state, sizeof state, WIPE_ON_FORK) || madvise(&mutex, sizeof mutex, WIPE_ON_FORK))
        pthread_atfork(NULL, NULL, after_fork);
}

/* Returns the table's descriptor, or a negative error number. The table is in memory, so it cannot fill a disk. */
EXPORT int recorder_start(bool wants_moments)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (hooking_error || state.table)
        return -(hooking_error ? hooking_error : EBUSY);
    pthread_once(&once, prepare_for_forks);
    int file = (int)syscall(SYS_memfd_create, "leakrepro-recorder", MEMFD_CLOEXEC);
    if (file < 0)
        return -errno;
    struct table *table = MAP_FAILED;
    if (!ftruncate(file, sizeof *table))
        table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table == MAP_FAILED) {
        int error = errno;
        close(file);
        return -error;
    }
    madvise(table, sizeof *table, MADV_DONTFORK);
    table->header = (struct header){
        .magic = TABLE_MAGIC, .pid = (uint32_t)getpid(), .stack_count = 1, .site_count = 1, .name_bytes = 3,
        .cell_times = {monotonic()},
    };
    state.table = table;
    state.ticks_per_cell = 1;
    if (wants_moments)
        start_moments();
    hook_objects();
    thread.countdown = thread.interval_bits = 0;
    state.is_on = true;
    return file;
}

/* The table keeps its contents, so that the supervisor can still read it. */
EXPORT void recorder_stop(void)
{
    unhook_objects();
    if (!lock())
        return;
    state.regions_due = 0;
    measure_regions(true);
    note_present_moment();
    struct table *table = state.table;
    state.is_on = false;
    unlock();
    munmap(table, sizeof *table);
    wipe_state();
}

/* The probe calls this at each reading, so that the cells line up with the record's curves. Returns false if the
 * recorder has stalled.
 */
EXPORT bool recorder_tick(void)
{
    if (lock()) {
        state.now = monotonic();
        measure_regions(false);
        note_present_moment();
        update_paces();
        if (++state.ticks >= state.ticks_per_cell) {
            state.ticks = 0;
            open_cell();
        }
        unlock();
    }
    return !state.has_stalled;
}

/* Copies out the current levels, and the lowest since the last call. */
EXPORT void recorder_take_levels(struct levels *levels)
{
    if (lock()) {
        state.now = monotonic();
        measure_regions(false);
        update_paces();
        *levels = state.levels;
        state.levels.lowest_resident = levels->resident;
        state.levels.lowest_exact = levels->exact;
        unlock();
    }
}

EXPORT int64_t recorder_exact_bytes(void)
{
    if (!lock())
        return 0;
    int64_t bytes = state.levels.exact;
    unlock();
    return bytes;
}

/* How far the exact level has been above its present value since the last call. */
EXPORT int64_t recorder_take_excess(void)
{
    if (!lock())
        return 0;
    int64_t excess = state.highest_exact - state.levels.exact;
    state.highest_exact = state.levels.exact;
    unlock();
    return excess;
}

/* What the probe's own thread allocates is not the program's. */
EXPORT void recorder_ignore_thread(void)
{
    thread.is_ignored = true;
}
