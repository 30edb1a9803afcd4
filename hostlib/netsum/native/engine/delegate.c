/* A rack's sum on its way to the spine.
 *
 * One that the leaf finished has left no copy behind. If it is wanted again, the delegate gathers
 * it from the rack's ranks. */
#include "delegate.h"

#include "outbox.h"
#include "packets.h"
#include "sums.h"

void delegate_send_up(ns_engine *e, uint64_t position, const sum *s)
{
    uint8_t kind = s->asked ? KIND_PARTIAL : KIND_CONTRIBUTION;
    outbox_add(e, (outbox_entry){.position = position, .kind = kind, .level = 1});
}

size_t delegate_write_sum(ns_engine *e, uint64_t position, uint8_t kind, uint8_t *packet)
{
    const sum *s = sum_of(e, 0, position);
    const sent_chunk *f = sent_chunk_of(e, position);
    header h = packet_header(e, kind == KIND_PARTIAL ? kind : contribution_kind(s->op), 1,
                             reducer_of(e, 1, position), position);
    h.bitmap = bit(e->nodes[1].me);
    h.op = s->op;
    h.layer = f->layer;
    /* If this packet closes the spine's slot, the result tells the ranks of the detour. */
    h.flags = kind == KIND_PARTIAL ? 0 : FLAG_REDUCED;
    h.aux = h.global_rank = s->last_rank;
    return packet_write(e, h, sum_words(e, 0, s), packet);
}

void delegate_on_ask(ns_engine *e, const header *h, uint64_t position)
{
    if (h->kind == KIND_ASK && holds_result(e, position))
        outbox_add_each(e, bit(h->source), KIND_RESULT, 1, position);
    sum *s = sum_open(e, 0, position);
    if (!s)
        return;
    s->asked |= h->kind == KIND_ASK;
    uint32_t missing = e->nodes[0].full & ~s->bitmap;
    if (missing) {
        outbox_add_flush(e, 0, position);
        outbox_add_each(e, missing, KIND_ASK, 0, position);
    } else {
        e->counters.retransmits++;
        delegate_send_up(e, position, s);
    }
}
