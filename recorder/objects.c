/* The hooks on Python's allocator of small objects. The GIL is held while they are put in or taken out. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "recorder.h"

#define SMALL_OBJECT 512 /* pymalloc passes anything larger to malloc, whose hook counts it. */

/* This is PyMemAllocatorEx, and these are two of its domains. */
struct allocator {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *);
};
enum { MEMORY = 1, OBJECTS = 2 };

static void (*get_allocator)(int, struct allocator *), (*set_allocator)(int, struct allocator *);
static struct allocator originals[OBJECTS + 1];
static bool is_hooked[OBJECTS + 1];
static size_t largest;

#define IS_DUE(size) ((size) <= largest && needs_noting(size))
#define HOOKS(domain) \
    static void *malloc_##domain(void *context, size_t size) \
    { \
        if (IS_DUE(size)) \
            return note_allocation(originals[domain].malloc(context, size), size, FROM_PYTHON); \
        return originals[domain].malloc(context, size); \
    } \
    static void *calloc_##domain(void *context, size_t count, size_t size) \
    { \
        if (IS_DUE(count * size)) \
            return note_allocation(originals[domain].calloc(context, count, size), count * size, FROM_PYTHON); \
        return originals[domain].calloc(context, count, size); \
    } \
    static void *realloc_##domain(void *context, void *block, size_t size) \
    { \
        if (may_be_sampled(block)) \
            note_free(block, true); \
        if (IS_DUE(size)) \
            return note_allocation(originals[domain].realloc(context, block, size), size, FROM_PYTHON); \
        return originals[domain].realloc(context, block, size); \
    } \
    OUT_OF_LINE static void free_sampled_##domain(void *context, void *block) \
    { \
        note_free(block, false); \
        originals[domain].free(context, block); \
    } \
    static void free_##domain(void *context, void *block) \
    { \
        may_be_sampled(block) ? free_sampled_##domain(context, block) : originals[domain].free(context, block); \
    }
HOOKS(MEMORY)
HOOKS(OBJECTS)

/* A hook gets the original's context, so a thread that sees half of the change still makes a valid call. */
static struct allocator hooks[OBJECTS + 1] = {
    [MEMORY] = {NULL, malloc_MEMORY, calloc_MEMORY, realloc_MEMORY, free_MEMORY},
    [OBJECTS] = {NULL, malloc_OBJECTS, calloc_OBJECTS, realloc_OBJECTS, free_OBJECTS},
};

/* Whether this allocator passes a block of that size to malloc, whose hook would then move the countdown. */
static bool goes_to_malloc(const struct allocator *allocator, size_t size)
{
    int64_t countdown = thread.countdown;
    thread.countdown = INT64_MAX;
    allocator->free(allocator->context, allocator->malloc(allocator->context, size));
    bool has_counted = INT64_MAX - thread.countdown >= (int64_t)size;
    thread.countdown = countdown;
    return has_counted;
}

void hook_objects(void)
{
    get_allocator = dlsym(RTLD_DEFAULT, "PyMem_GetAllocator");
    set_allocator = dlsym(RTLD_DEFAULT, "PyMem_SetAllocator");
    for (int domain = MEMORY; domain <= OBJECTS && get_allocator && set_allocator; domain++) {
        if (is_hooked[domain])
            continue;
        get_allocator(domain, &originals[domain]);
        if (goes_to_malloc(&originals[domain], SMALL_OBJECT / 2))
            continue;
        largest = goes_to_malloc(&originals[domain], 8 * SMALL_OBJECT) ? SMALL_OBJECT : SIZE_MAX;
        hooks[domain].context = originals[domain].context;
        set_allocator(domain, &hooks[domain]);
        is_hooked[domain] = true;
    }
}

/* Returns whether the hook was removed. If tracemalloc has wrapped it since, it has to stay. */
static bool take_out(int domain)
{
    struct allocator current = {0};
    if (is_hooked[domain])
        get_allocator(domain, &current);
    if (current.malloc != hooks[domain].malloc)
        return false;
    set_allocator(domain, &originals[domain]);
    return true;
}

void unhook_objects(void)
{
    for (int domain = MEMORY; domain <= OBJECTS; domain++)
        if (take_out(domain))
            is_hooked[domain] = false;
}

/* Python prints the statistics of its allocator only while that has no hook. */
EXPORT void recorder_print_objects(int (*print)(FILE *), FILE *stream)
{
    bool was_in = take_out(OBJECTS);
    print(stream);
    if (was_in)
        set_allocator(OBJECTS, &hooks[OBJECTS]);
}
