/* The layout of the shared memory, and what ranks know of each other's fate. */
#define _GNU_SOURCE
#include "group.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "wait.h"

enum { PAGE = 4096, SMALLEST_SLOT = 64 << 10, LARGEST_SLOT = 256 << 10, ALL_SLOTS = 4 << 20 };

static size_t take(size_t *used, size_t bytes, size_t alignment)
{
    size_t start = (*used + alignment - 1) / alignment * alignment;
    *used = start + bytes;
    return start;
}

/* Places each part from base on, and returns the bytes that they take. */
static size_t lay_out(group *g, uintptr_t base)
{
    size_t used = sizeof(header), ranks = (size_t)g->ranks;
    g->slot_bytes = MAX(SMALLEST_SLOT, MIN(LARGEST_SLOT, ALL_SLOTS / 2 / ranks / PAGE * PAGE));
    g->header = (header *)base;
    g->posts = (post *)(base + take(&used, 2 * ranks * sizeof(post), alignof(post)));
    g->members = (member *)(base + take(&used, ranks * sizeof(member), alignof(member)));
    g->channels = (channel *)(base + take(&used, ranks * ranks * sizeof(channel), LINE));
    g->slots = (char *)(base + take(&used, 2 * ranks * g->slot_bytes, PAGE));
    g->inboxes = (char *)(base + take(&used, ranks * g->slot_bytes, PAGE));
    return used;
}

size_t group_bytes(int ranks) { return lay_out(&(group){.ranks = ranks}, 0); }

/* A record lock belongs to a process. No child inherits it, and it ends when the process does. */
static struct flock life_of(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

int group_open(group *g, int file, int rank, int ranks)
{
    *g = (group){.rank = rank, .ranks = ranks, .file = file, .bytes = group_bytes(ranks)};
    struct flock life = life_of(rank);
    if (fcntl(file, F_SETLK, &life))
        return errno;
    void *base = mmap(NULL, g->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (base == MAP_FAILED)
        return errno;
    lay_out(g, (uintptr_t)base);
    return 0;
}

void group_release(group *g)
{
    if (g->header)
        munmap(g->header, g->bytes);
    g->header = NULL;
}

bool group_died(const group *g, int rank)
{
    /* Unlike F_GETLK, this also sees the lock of a rank in the same process. */
    struct flock life = life_of(rank);
    return !fcntl(g->file, F_OFD_GETLK, &life) && life.l_type == F_UNLCK && !has_left(g, rank);
}

static void wake_everyone(group *g)
{
    ring(&g->header->steps);
    for (int rank = 0; rank < g->ranks; rank++)
        ring(&g->members[rank].mail);
}

void group_leave(group *g)
{
    atomic_store(&g->members[g->rank].left, true);
    wake_everyone(g);
}

status group_failure(const group *g)
{
    uint32_t witness = atomic_load(&g->header->witness);
    return witness ? atomic_load(&g->members[witness - 1].failure) : DONE;
}

status group_fail(group *g, status why, const rank_set *blamed)
{
    member *me = &g->members[g->rank];
    uint32_t none = 0;
    if (atomic_compare_exchange_strong(&me->failure, &none, why)) {
        me->blamed = *blamed;
        atomic_compare_exchange_strong(&g->header->witness, &none, (uint32_t)g->rank + 1);
        wake_everyone(g);
    }
    /* Another thread of this rank may be between those two exchanges. */
    while (!has_failed(g))
        relax();
    return group_failure(g);
}

status group_blame(group *g, status why, int rank)
{
    rank_set blamed = {0};
    add_rank(&blamed, rank);
    return group_fail(g, why, &blamed);
}
