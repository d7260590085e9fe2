/* Threads that allocate, map, fork and take signals while the recorder starts and stops. It is run under sanitizers.
 * It fails unless all that was recorded has been given back at the end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../recorder/recorder.h"
#pragma GCC visibility pop

static int (*recorder_start)(int wants_moments);
static void (*recorder_stop)(void), (*recorder_take_levels)(struct levels *);
static bool (*recorder_tick)(void);

enum { THREADS = 4, SLOTS = 256, ROUNDS = 30000, PAGE = 65536 };
static _Atomic(void *) shared[SLOTS];
static _Atomic int running;
static pthread_t threads[THREADS];
static pthread_barrier_t barrier;

static void map_in_pieces(unsigned choice)
{
    char *start = mmap(NULL, 8 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(start, 1, 8 * PAGE);
    recorder_tick();
    size_t hole = choice % 8 * PAGE;
    munmap(start + hole, PAGE);
    if (hole)
        munmap(start, hole);
    if (hole < 7 * PAGE)
        munmap(start + hole + PAGE, 7 * PAGE - hole);
}

static void on_signal(int number)
{
    (void)number;
    munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE);
}

/* Each block is freed by whichever thread next takes its slot. */
static void churn(unsigned seed)
{
    for (int round = 0; round < ROUNDS; round++) {
        unsigned choice = (unsigned)rand_r(&seed);
        size_t size = 1 + (size_t)rand_r(&seed) % (choice % 997 ? choice % 7 ? 2000 : 100000 : 3 * LARGE_BLOCK);
        void *block = choice % 3 ? malloc(size) : choice % 2 ? calloc(1, size) : realloc(malloc(size / 2 + 1), size);
        memset(block, 1, size / 2);
        free(atomic_exchange(&shared[(unsigned)rand_r(&seed) % SLOTS], block));
        if (choice % 211 == 0)
            map_in_pieces(choice / 211);
    }
    running--;
}

/* The threads start before the hooks do, and never end: the thread sanitizer crashes in a hook that it calls itself. */
static void *work(void *seed)
{
    for (;;) {
        pthread_barrier_wait(&barrier);
        churn((unsigned)(uintptr_t)seed);
    }
    return NULL;
}

static struct levels churn_all(bool restarts)
{
    struct levels levels, busiest = {0};
    running = THREADS;
    pthread_barrier_wait(&barrier);
    for (int round = 0; running; round++) {
        pthread_kill(threads[round % THREADS], SIGUSR1);
        recorder_take_levels(&levels);
        busiest = levels.resident > busiest.resident ? levels : busiest;
        if (restarts) {
            recorder_stop();
            close(recorder_start(1));
        } else if (round % 50 == 0) {
            int status;
            if (!fork())
                _exit(recorder_tick() && !munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE) ? 0 : 1);
            if (wait(&status) < 0 || status)
                abort();
        }
        usleep(500);
    }
    for (int i = 0; i < SLOTS; i++)
        free(atomic_exchange(&shared[i], NULL));
    return busiest;
}

int main(int count, char **arguments)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    recorder_start = dlsym(library, "recorder_start");
    recorder_stop = dlsym(library, "recorder_stop");
    recorder_tick = dlsym(library, "recorder_tick");
    recorder_take_levels = dlsym(library, "recorder_take_levels");
    if (recorder_start(0) < 0)
        return 2;
    struct levels busiest = churn_all(false), left;
    recorder_take_levels(&left);
    churn_all(true);
    printf("%ld %ld %ld %d\n", (long)busiest.resident, (long)left.resident, (long)left.exact, recorder_tick());
    return 0;
}
