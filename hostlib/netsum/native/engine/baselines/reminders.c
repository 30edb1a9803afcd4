/* The reminder timers of a reducer's open sums. */
#include "reminders.h"

#include "../outbox.h"
#include "../sums.h"

void ns_engine_set_reminder(ns_engine *e, uint64_t reminder)
{
    e->config.reminder = reminder;
}

void reminders_start(ns_engine *e, int level, uint64_t position, uint64_t now)
{
    timers *reminders = &e->nodes[level].reminders;
    if (has_reminders(e) && !timers_has(reminders, position))
        timers_set(reminders, position, now + e->config.reminder);
}

/* Members that come after a flush may claim the slot again, so reminders go on until the end. */
static void tick_level(ns_engine *e, int level, uint64_t now)
{
    timers *reminders = &e->nodes[level].reminders;
    while (now >= timers_next(reminders)) {
        uint64_t position = reminders->heap->position;
        timers_remove(reminders, position);
        const sum *s = sum_open(e, level, position);
        if (!s || s->bitmap == e->nodes[level].full)
            continue;
        outbox_add_flush(e, level, position);
        e->counters.reminders++;
        reminders_start(e, level, position, now);
    }
}

void reminders_tick(ns_engine *e, uint64_t now)
{
    for (int level = 0; level <= e->top; level++)
        tick_level(e, level, now);
}
