/* A chunk's root: the owner, which alone needs its result, or the source, which alone has words. */
#ifndef ROOTS_H
#define ROOTS_H

#include "state.h"

/* Gives a chunk that is about to be sent its root, if the switch can spare any words. */
void roots_assign(const ns_engine *e, sent_chunk *f);

static inline bool is_root(const ns_engine *e, const sent_chunk *f)
{
    return f->route && f->root == e->config.rank;
}

static inline bool has_other_owner(const ns_engine *e, const sent_chunk *f)
{
    return f->route == FLAG_OWNED && !is_root(e, f);
}

static inline bool awaits_as_owner(const ns_engine *e, uint64_t position)
{
    const sent_chunk *f = sent_chunk_of(e, position);
    return f->route == FLAG_OWNED && is_root(e, f) && awaits_result(e, position);
}

#endif
