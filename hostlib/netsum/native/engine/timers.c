/* The binary heap that holds the timers. */
#include "timers.h"

/* Timers that are due together fire in order of position, so a burst of probes keeps its order. */
static bool before(timer a, timer b)
{
    return a.when != b.when ? a.when < b.when : a.position < b.position;
}

static void put(timers *t, uint32_t at, timer value)
{
    t->heap[at] = value;
    t->places[value.position & t->mask] = at + 1;
}

/* Fills the hole at an index with a timer, which moves up or down to where it belongs. */
static void settle(timers *t, uint32_t at, timer value)
{
    for (; at && before(value, t->heap[(at - 1) / 2]); at = (at - 1) / 2)
        put(t, at, t->heap[(at - 1) / 2]);
    for (uint32_t child; (child = 2 * at + 1) < t->count; at = child) {
        child += child + 1 < t->count && before(t->heap[child + 1], t->heap[child]);
        if (!before(t->heap[child], value))
            break;
        put(t, at, t->heap[child]);
    }
    put(t, at, value);
}

void timers_set(timers *t, uint64_t position, uint64_t when)
{
    uint32_t place = t->places[position & t->mask];
    settle(t, place ? place - 1 : t->count++, (timer){when, position});
}

void timers_remove(timers *t, uint64_t position)
{
    uint32_t at = t->places[position & t->mask] - 1;
    t->places[position & t->mask] = 0;
    if (at < --t->count)
        settle(t, at, t->heap[t->count]);
}
