/* The table of open sums, whose entries are reused every two rings. */
#include "sums.h"

sum *sum_open(ns_engine *e, int level, uint64_t position)
{
    uint64_t span = 2 * (uint64_t)e->config.ring;
    bool possible = is_server(e) ? server_can_open(e, position)
                                 : position - e->base < span && !holds_result(e, position);
    if (e->state != STATE_RUNNING || !possible ||
        !(reduces(e, level, position) || awaits_as_owner(e, position)))
        return NULL;
    sum *s = sum_of(e, level, position);
    if (s->after != position + 1) {
        *s = (sum){.after = position + 1};
        timers_cancel(&e->nodes[level].reminders, position);
    }
    return s;
}
