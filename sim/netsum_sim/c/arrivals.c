/* The frames of all of a node's links, in the order they arrive. */
#include "network.h"

/* Puts a head in its place in a binary heap, at this index or below. */
static void sink_head(struct head *heads, size_t count, size_t at, struct head head)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heads[child + 1].arrives < heads[child].arrives;
        if (head.arrives < heads[child].arrives)
            break;
        heads[at] = heads[child];
    }
    heads[at] = head;
}

static bool is_due(const struct sim_link *link, u64 horizon)
{
    return link->oldest && link->oldest->arrives < horizon;
}

bool take_arrivals(struct sim_node *node, u64 horizon, take_fn *take)
{
    struct head *heads = node->heads;
    size_t count = 0;
    for (struct sim_link *link = node->in; link; link = link->next_in)
        if (is_due(link, horizon))
            heads[count++] = (struct head){link->oldest->arrives, link};
    if (!count)
        return false;
    for (size_t at = count / 2; at--;)
        sink_head(heads, count, at, heads[at]);

    while (count) {
        struct sim_link *link = heads[0].link;
        struct frame *frame = link->oldest;
        link->oldest = frame->next;
        if (is_due(link, horizon)) {
            frame_prefetch(link->oldest);
            sink_head(heads, count, 0, (struct head){link->oldest->arrives, link});
        } else if (--count) {
            sink_head(heads, count, 0, heads[count]);
        }
        node->now = MAX(node->now, frame->arrives);
        take(node, link->to_port, frame);
    }
    return true;
}
