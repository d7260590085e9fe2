/* Names and lines are copied into the table once each, so no sample refers to an object of Python's. */
#include <string.h>

#include "recorder.h"

#define VALUE_BITS 24

/* An entry packs the top of a hash with a value. Returns this hash's entry, or the empty one where it belongs. */
static uint64_t *find_entry(uint64_t hash)
{
    size_t index = hash % COUNT(state.interned);
    while (state.interned[index] && (state.interned[index] ^ hash) >> VALUE_BITS)
        index = (index + 1) % COUNT(state.interned);
    return &state.interned[index];
}

static bool claim(uint64_t *entry, uint64_t hash, uint32_t value)
{
    if (state.interned_count >= COUNT(state.interned) * 3 / 4)
        return false;
    state.interned_count++;
    *entry = hash >> VALUE_BITS << VALUE_BITS | value;
    return true;
}

/* This function and the next return zero once the table is full. */
uint32_t intern_name(const void *characters, size_t size, int width)
{
    uint64_t hash = mix(size, (uint64_t)width << 32);
    for (size_t i = 0; i < size; i += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)characters + i, size - i < sizeof word ? size - i : sizeof word);
        hash = mix(hash, word);
    }
    uint64_t *entry = find_entry(hash);
    struct header *header = &state.table->header;
    if (!*entry && header->name_bytes + 3 + size <= NAME_BYTES && claim(entry, hash, header->name_bytes)) {
        unsigned char *name = state.table->names + header->name_bytes;
        memcpy(name, &(uint16_t){(uint16_t)size}, 2);
        name[2] = (unsigned char)width;
        memcpy(name + 3, characters, size);
        header->name_bytes += 3 + (uint32_t)size;
    }
    return *entry % (1 << VALUE_BITS);
}

uint32_t intern_site(struct site site)
{
    uint64_t hash = mix(mix(~(uint64_t)site.file, (uint64_t)site.function << 32), site.line);
    uint64_t *entry = find_entry(hash);
    struct header *header = &state.table->header;
    if (!*entry && header->site_count < MAX_SITES && claim(entry, hash, header->site_count))
        state.table->sites[header->site_count++] = site;
    return *entry % (1 << VALUE_BITS);
}
