/* Send a function's callers to a hook, in the libraries that are loaded and in those that will be.
 *
 * The function's entry in its library's symbol table is changed, so every later lookup finds the hook. Then the
 * addresses that have been looked up already are replaced. The caller must hold the loader's lock, as a constructor does.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "recorder.h"

struct object {
    const struct dl_phdr_info *info;
    ElfW(Sym) *symbols;
    const char *names;
    const uint32_t *hashes;
    struct { const ElfW(Rela) *start; size_t bytes; } relocations[2];
};

struct job {
    const struct symbol *symbols;
    size_t count;
    const void *only_in;
    int error;
};

static struct range range_of(const struct dl_phdr_info *info)
{
    struct range range = {UINTPTR_MAX, 0};
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD) {
            range.start = start < range.start ? start : range.start;
            range.end = start + segment->p_memsz;
        }
    }
    return range;
}

static struct object open_object(const struct dl_phdr_info *info)
{
    struct object object = {.info = info};
    for (int i = 0; i < info->dlpi_phnum; i++) {
        if (info->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        for (const ElfW(Dyn) *entry = (void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr); entry->d_tag; entry++) {
            uintptr_t value = entry->d_un.d_ptr;
            /* The loader has added the base to these, unless the section is read-only. */
            void *address = (void *)(value < info->dlpi_addr ? value + info->dlpi_addr : value);
            switch (entry->d_tag) {
            case DT_SYMTAB: object.symbols = address; break;
            case DT_STRTAB: object.names = address; break;
            case DT_GNU_HASH: object.hashes = address; break;
            case DT_RELA: object.relocations[0].start = address; break;
            case DT_RELASZ: object.relocations[0].bytes = value; break;
            case DT_JMPREL: object.relocations[1].start = address; break;
            case DT_PLTRELSZ: object.relocations[1].bytes = value; break;
            }
        }
    }
    return object;
}

/* Writes one word of a library. Other threads keep running, so the page never loses a permission meanwhile. */
static int overwrite(const struct dl_phdr_info *info, uintptr_t *place, uintptr_t value)
{
    uintptr_t page_size = (uintptr_t)getpagesize(), page = (uintptr_t)place & -page_size;
    int rights = 0;
    bool is_sealed = false;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && contains((struct range){start, end}, place))
            rights = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_GNU_RELRO && page >= (start & -page_size) && page < (end & -page_size))
            is_sealed = true;
    }
    if (!rights)
        return EFAULT;
    if (mprotect((void *)page, page_size, rights | PROT_WRITE))
        return errno;
    __atomic_store_n(place, value, __ATOMIC_RELEASE);
    mprotect((void *)page, page_size, is_sealed ? PROT_READ : rights);
    return 0;
}

static ElfW(Sym) *find_definition(const struct object *object, const char *name)
{
    if (!object->hashes || !object->hashes[0])
        return NULL;
    uint32_t hash = 5381, bucket_count = object->hashes[0], first = object->hashes[1];
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    const uint32_t *buckets = object->hashes + 4 + object->hashes[2] * (sizeof(ElfW(Addr)) / 4);
    for (uint32_t index = buckets[hash % bucket_count]; index && index >= first; index++) {
        ElfW(Sym) *symbol = &object->symbols[index];
        bool is_function = symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
        if (is_function && !strcmp(object->names + symbol->st_name, name))
            return symbol;
        if (buckets[bucket_count + index - first] & 1)
            break;
    }
    return NULL;
}

/* Libraries come in the order in which they are searched, so a preloaded allocator is the one that is found. */
static int redirect_definitions(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct job *job = data;
    if (job->only_in && !contains(range_of(info), job->only_in))
        return 0;
    struct object object = open_object(info);
    for (const struct symbol *symbol = job->symbols; symbol < job->symbols + job->count && !job->error; symbol++) {
        ElfW(Sym) *definition = *symbol->original ? NULL : find_definition(&object, symbol->name);
        if (definition) {
            *symbol->original = (void *)(info->dlpi_addr + definition->st_value);
            job->error = overwrite(info, &definition->st_value, (uintptr_t)symbol->hook - info->dlpi_addr);
        }
    }
    return job->error;
}

static int redirect_references(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct job *job = data;
    if (contains(range_of(info), &state))
        return 0;
    struct object object = open_object(info);
    for (size_t table = 0; table < COUNT(object.relocations); table++) {
        const ElfW(Rela) *first = object.relocations[table].start;
        for (size_t i = 0; first && i < object.relocations[table].bytes / sizeof *first; i++) {
            uintptr_t *place = (uintptr_t *)(info->dlpi_addr + first[i].r_offset);
            size_t index = ELF64_R_SYM(first[i].r_info);
            if (!index || (uintptr_t)place % sizeof *place)
                continue;
            /* Aliases share an address, so the name decides which hook it is. */
            for (const struct symbol *symbol = job->symbols; symbol < job->symbols + job->count; symbol++) {
                bool is_bound = *symbol->original && *place == (uintptr_t)*symbol->original;
                if (is_bound && !strcmp(object.names + object.symbols[index].st_name, symbol->name) && !job->error)
                    job->error = overwrite(info, place, (uintptr_t)symbol->hook);
            }
        }
    }
    return job->error;
}

/* Returns an error number, or zero. With `only_in`, only the library at that address is searched for the functions. */
int redirect(const struct symbol *symbols, size_t count, const void *only_in)
{
    struct job job = {symbols, count, only_in, 0};
    dl_iterate_phdr(redirect_definitions, &job);
    if (!job.error)
        dl_iterate_phdr(redirect_references, &job);
    return job.error;
}

static int find_around(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct range *sought = data, range = range_of(info);
    if (!contains(range, (void *)sought->start))
        return 0;
    *sought = range;
    return 1;
}

struct range object_around(const void *address)
{
    struct range range = {(uintptr_t)address, (uintptr_t)address};
    dl_iterate_phdr(find_around, &range);
    return range;
}
