/* The two exchanges in which owners announce their coarse sums. */
#include "owners.h"

#include "rounds.h"

/* An owner's place among those of the segment. */
static uint32_t owner_at(const segment *s, uint64_t element)
{
    uint64_t share = s->run.share;
    return (uint32_t)((s->first + element) / share - s->first / share);
}

static size_t bitmap_words(const segment *s)
{
    return s->refinement.any_zero ? (s->count + 31) / 32 : 0;
}

static void on_lists(ns_queue *q, segment *s, void *result)
{
    const uint32_t *zeros = result, *entries = zeros + bitmap_words(s);
    refine_learn(&s->run, s->codes, zeros, bitmap_words(s), entries, s->announced);
    s->after_owners(q, s, NULL);
}

/* An owner's word is twice its coarse sums, and one more if any sum was 0. */
static void on_counts(ns_queue *q, segment *s, void *result)
{
    const uint32_t *counts = result;
    uint32_t mine = s->result ? owner_at(s, s->keep_from) : 0;
    for (uint32_t i = 0; i <= owner_at(s, s->count - 1); i++) {
        s->before += i < mine ? counts[i] / 2 : 0;
        s->announced += counts[i] / 2;
        s->refinement.any_zero |= (int32_t)(counts[i] & 1);
    }
    if (!s->announced && !s->refinement.any_zero) {
        s->after_owners(q, s, NULL);
        return;
    }
    uint32_t *zeros = rounds_exchange(q, s, 4 * (bitmap_words(s) + s->announced), on_lists);
    if (s->result)
        refine_announce(&s->run, zeros, bitmap_words(s), zeros + bitmap_words(s) + s->before);
}

void owners_announce(ns_queue *q, segment *s, resume_fn *resume)
{
    s->after_owners = resume;
    uint32_t *counts = rounds_exchange(q, s, 4 * (owner_at(s, s->count - 1) + 1), on_counts);
    if (s->result)
        counts[owner_at(s, s->keep_from)] = 2 * s->refinement.nonzero + !!s->refinement.any_zero;
}
