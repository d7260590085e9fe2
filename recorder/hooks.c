/* The hooks on malloc and its family, and on mmap. They stay for the life of the process, and pass calls on while the
 * recorder is off. Each uses a tail call where it takes no sample.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/mman.h>

#include "recorder.h"

#define CALLER __builtin_return_address(0)
#define LARGEST_RESERVATION (4ULL << 30) /* Drivers reserve terabytes that are never memory, and slow to measure. */

int hooking_error;
static struct range allocator, recorder;
static bool allocator_has_new;

static void *(*real_malloc)(size_t);
static void *(*real_calloc)(size_t, size_t);
static void *(*real_realloc)(void *, size_t);
static int (*real_posix_memalign)(void **, size_t, size_t);
static void *(*real_mmap)(void *, size_t, int, int, int, off_t);
static void *(*real_mmap64)(void *, size_t, int, int, int, off_t);
static void *(*real_mremap)(void *, size_t, size_t, int, void *);
static int (*real_munmap)(void *, size_t);

/* An allocator's own `operator new` may call its malloc. That block has been counted already, so it is skipped. */
static void *note_block(void *block, size_t size, const void *caller)
{
    bool is_nested = allocator_has_new && (contains(allocator, caller) || contains(recorder, caller));
    thread.caller = caller;
    note_allocation(is_nested ? NULL : block, size, FROM_MALLOC);
    return block;
}

static void *hook_malloc(size_t size)
{
    return needs_noting(size) ? note_block(real_malloc(size), size, CALLER) : real_malloc(size);
}

static void *hook_calloc(size_t count, size_t size)
{
    if (needs_noting(count * size))
        return note_block(real_calloc(count, size), count * size, CALLER);
    return real_calloc(count, size);
}

/* Every block is forgotten before it is freed, since another thread may get its address at once. */
static void *hook_realloc(void *block, size_t size)
{
    if (may_be_sampled(block))
        note_free(block, true);
    return needs_noting(size) ? note_block(real_realloc(block, size), size, CALLER) : real_realloc(block, size);
}

static int hook_posix_memalign(void **block, size_t alignment, size_t size)
{
    if (!needs_noting(size))
        return real_posix_memalign(block, alignment, size);
    int error = real_posix_memalign(block, alignment, size);
    note_block(error ? NULL : *block, size, CALLER);
    return error;
}

/* These hooks pass on three arguments, which is as many as any of the hooked functions takes. */
#define ALLOCATES(name, size) \
    static void *(*real_##name)(size_t, size_t, size_t); \
    static void *hook_##name(size_t first, size_t second, size_t third) \
    { \
        if (needs_noting(size)) \
            return note_block(real_##name(first, second, third), size, CALLER); \
        return real_##name(first, second, third); \
    }
#define FREES(name) \
    static void (*real_##name)(void *, size_t, size_t); \
    OUT_OF_LINE static void sampled_##name(void *block, size_t second, size_t third) \
    { \
        note_free(block, false); \
        real_##name(block, second, third); \
    } \
    static void hook_##name(void *block, size_t second, size_t third) \
    { \
        may_be_sampled(block) ? sampled_##name(block, second, third) : real_##name(block, second, third); \
    }
#define ALLOCATES_FIRST(name) ALLOCATES(name, first)
#define SYMBOL(name) {#name, (void *)hook_##name, (void **)&real_##name},

/* jemalloc and tcmalloc define C++'s `new` and `delete`. Those of the C++ library call malloc and free. */
#define OTHER_ALLOCATORS(X) X(valloc) X(_Znwm) X(_Znam) X(_ZnwmRKSt9nothrow_t) X(_ZnamRKSt9nothrow_t) \
    X(_ZnwmSt11align_val_t) X(_ZnamSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t) \
    X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define OTHER_FREES(X) X(free_sized) X(free_aligned_sized) X(dallocx) X(sdallocx) X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm) \
    X(_ZdaPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdaPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) X(_ZdaPvSt11align_val_t) \
    X(_ZdlPvmSt11align_val_t) X(_ZdaPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t)

FREES(free)
ALLOCATES(aligned_alloc, second)
ALLOCATES(memalign, second)
OTHER_ALLOCATORS(ALLOCATES_FIRST)
OTHER_FREES(FREES)

/* Returns whether a sampled mapping was there. */
static bool note_unmapping(void *start, size_t size, bool is_moving)
{
    bool was_sampled = false;
    if (atomic_load_explicit(&state.region_count, memory_order_relaxed) && lock()) {
        was_sampled = remove_mappings((uintptr_t)start, (uintptr_t)start + size, is_moving);
        unlock();
    }
    return was_sampled;
}

/* The pools of malloc and of Python's objects are left out, since the blocks in them are counted. */
static void *note_mapping(void *start, size_t size, int rights, int flags, const void *caller)
{
    if (start != MAP_FAILED && flags & MAP_FIXED)
        note_unmapping(start, size, false);
    bool is_pool = !(flags & MAP_SHARED) && (contains(allocator, caller) || contains(interpreter, caller));
    bool is_memory = flags & MAP_ANONYMOUS && (rights != PROT_NONE || size <= LARGEST_RESERVATION);
    if (start != MAP_FAILED && is_memory && !is_pool && needs_noting(size))
        note_allocation(start, size, flags & MAP_NORESERVE || rights == PROT_NONE ? FROM_RESERVATION : FROM_MMAP);
    return start;
}

static void *hook_mmap(void *hint, size_t size, int rights, int flags, int file, off_t offset)
{
    return note_mapping(real_mmap(hint, size, rights, flags, file, offset), size, rights, flags, CALLER);
}

static void *hook_mmap64(void *hint, size_t size, int rights, int flags, int file, off_t offset)
{
    return note_mapping(real_mmap64(hint, size, rights, flags, file, offset), size, rights, flags, CALLER);
}

static int hook_munmap(void *start, size_t size)
{
    note_unmapping(start, size, false);
    return real_munmap(start, size);
}

static void *hook_mremap(void *start, size_t size, size_t new_size, int flags, void *target)
{
    bool was_sampled = note_unmapping(start, size, true);
    void *moved = real_mremap(start, size, new_size, flags, target);
    if (was_sampled && moved != MAP_FAILED && needs_noting(new_size))
        note_allocation(moved, new_size, FROM_MMAP);
    return moved;
}

__attribute__((constructor)) static void install_hooks(void)
{
    static const struct symbol standard[] = {
        SYMBOL(free) SYMBOL(malloc) SYMBOL(calloc) SYMBOL(realloc) SYMBOL(posix_memalign) SYMBOL(aligned_alloc)
        SYMBOL(memalign) SYMBOL(munmap) SYMBOL(mmap) SYMBOL(mmap64) SYMBOL(mremap)
    };
    static const struct symbol others[] = {OTHER_FREES(SYMBOL) OTHER_ALLOCATORS(SYMBOL)};
    recorder = object_around(&state);
    find_interpreter();
    hooking_error = redirect(standard, COUNT(standard), NULL);
    if (!hooking_error && !(real_malloc && real_free))
        hooking_error = ENOSYS;
    if (hooking_error)
        return;
    allocator = object_around((void *)real_malloc);
    hooking_error = redirect(others, COUNT(others), (void *)real_malloc);
    allocator_has_new = real__Znwm != NULL;
}
