/* A library that leaks in the ways that native code does. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *volatile last;

__attribute__((noinline)) void keep_block(size_t size)
{
    last = memset(malloc(size), 1, size);
}

__attribute__((noinline)) void use_scratch(size_t size)
{
    last = memset(malloc(size), 1, size);
    free(last);
}

void keep_among_temporaries(size_t size)
{
    for (int i = 0; i < 5; i++)
        use_scratch(size);
    keep_block(size);
    last = NULL;
}

static void *work(void *size)
{
    keep_block((size_t)size);
    return NULL;
}

void keep_in_a_thread(size_t size)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)size);
    pthread_join(thread, NULL);
}

/* An allocator of its own, which reserves a pool and hands out pieces of it. */
static char *pool;
static size_t left;

void reserve_pool(size_t size)
{
    pool = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    left = size;
}

void keep_in_pool(size_t size)
{
    if (left < size)
        reserve_pool(16 * size);
    left -= size;
    memset(pool + left, 1, size);
}
