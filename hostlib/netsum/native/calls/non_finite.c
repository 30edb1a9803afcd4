/* A word an element: +Inf counts in its low half, -Inf in its high half, and NaN in both. */
#include "non_finite.h"

#include <math.h>

#include "codes.h"
#include "rounds.h"
#include "segment.h"

void non_finite_count(ns_queue *q, segment *s)
{
    ns_type type = s->call->plan->type;
    uint64_t count = 0;
    for (uint64_t block = 0; block < blocks_in(s->count); block++)
        count += s->codes[block] & NS_NON_FINITE ? block_length(s, block) : 0;
    if (!count)
        return;
    s->flags = s->codes;
    uint32_t *word = s->non_finite = segment_allocate(q, s, 4 * count);
    for (uint64_t block = 0; block < blocks_in(s->count); block++) {
        if (!(s->flags[block] & NS_NON_FINITE))
            continue;
        double scratch[NS_BLOCK];
        const char *values = (const char *)s->values + block * NS_BLOCK * type.bytes;
        const double *given = load_doubles(type.dtype, values, block_length(s, block), scratch);
        for (uint64_t i = 0; i < block_length(s, block); i++) {
            double x = given[i] + (s->feedback ? s->feedback[block * NS_BLOCK + i] : 0);
            *word++ = (uint32_t)!(x < INFINITY) | (uint32_t)!(x > -INFINITY) << 16;
        }
    }
    ns_run run = rounds_raw(s->call, s->non_finite, 4 * count);
    rounds_add(q, &q->data, &run, s, NULL);
}

void non_finite_restore(const segment *s)
{
    ns_type type = s->call->plan->type;
    const uint32_t *word = s->non_finite;
    for (uint64_t at = 0; s->flags && at < s->keep_to; at++) {
        uint32_t counts = s->flags[at / NS_BLOCK] & NS_NON_FINITE ? *word++ : 0;
        if (!counts || at < s->keep_from)
            continue;
        double x = counts <= 0xffff ? INFINITY : counts & 0xffff ? NAN : -INFINITY;
        store_doubles(type.dtype, &x, 1, (char *)s->result + (at - s->keep_from) * type.bytes);
    }
}
