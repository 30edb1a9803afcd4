#include "link.h"

#include <stdlib.h>

/* SplitMix64. */
static u64 draw(u64 *state) {
    u64 z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

static bool happens(struct ss_link *link, double probability) {
    return (double)(draw(&link->random) >> 11) * 0x1p-53 < probability;
}

void ss_link_init(struct ss_link *link, const struct ss_faults *faults, u32 stream,
                  size_t spared_bytes, struct ss_receiver far_end) {
    *link = (struct ss_link){.faults = *faults, .far_end = far_end, .spared_bytes = spared_bytes};
    link->delay_us = (u64)(faults->delay * 1e6 + 0.5);
    link->random = faults->seed;
    link->random = draw(&link->random) + stream;
    link->random = draw(&link->random);
    link->lag_us = (u64)(faults->lag * 1e6 + 0.5);
    link->lag_random = ~link->random;
}

/* With a lag, the frames that arrive before the far end looks are all taken then. */
static u64 due(struct ss_link *link, u64 now_us) {
    u64 arrives = now_us + link->delay_us;
    if (arrives > link->taken_us)
        link->taken_us = arrives + (link->lag_us ? draw(&link->lag_random) % link->lag_us : 0);
    return link->taken_us;
}

static void launch(struct ss_link *link, const u8 *frame, size_t length, u64 now_us) {
    size_t bytes = sizeof(struct ss_flying) + length;
    struct ss_flying *flying = link->flying_bytes + bytes <= SS_FLYING_BYTES ? malloc(bytes) : NULL;
    if (!flying) return;
    *flying = (struct ss_flying){.due_us = due(link, now_us), .length = length};
    memcpy(flying->frame, frame, length);
    *(link->oldest ? &link->newest->next : &link->oldest) = flying;
    link->newest = flying;
    link->flying_bytes += bytes;
}

static void forget_oldest(struct ss_link *link) {
    struct ss_flying *flying = link->oldest;
    link->oldest = flying->next;
    link->flying_bytes -= sizeof *flying + flying->length;
    free(flying);
}

/* The far end only reads the frame, so a second copy is the same as the first. */
static void deliver(struct ss_link *link, u8 *frame, size_t length, u32 copies, u64 now_us) {
    while (copies--) {
        if (link->delay_us || link->lag_us)
            launch(link, frame, length, now_us);
        else
            link->far_end.take(link->far_end.context, frame, length);
    }
}

static void release_held(struct ss_link *link, u64 now_us) {
    size_t waiting = 0;
    for (size_t i = 0; i < link->held_count; i++) {
        struct ss_held held = link->held[i];
        if (held.due_position > link->position && held.due_us > now_us) {
            link->held[waiting++] = held;
        } else {
            deliver(link, held.frame, held.length, held.copies, now_us);
            free(held.frame);
        }
    }
    link->held_count = waiting;
}

void ss_link_carry(struct ss_link *link, u8 *frame, size_t length, u64 now_us) {
    /* Every frame takes the same draws, so that no fault shifts those of the frames after it. */
    bool lost = happens(link, link->faults.loss);
    u32 copies = 1 + happens(link, link->faults.duplicate);
    bool late = happens(link, link->faults.reorder);
    bool corrupt = happens(link, link->faults.corrupt);
    u64 bit = draw(&link->random), overtakers = 1 + draw(&link->random) % SS_OVERTAKERS;
    link->position++;

    if (corrupt && length > link->spared_bytes) {
        bit %= 8 * (length - link->spared_bytes);
        frame[link->spared_bytes + bit / 8] ^= (u8)(1 << bit % 8);
    }
    u8 *kept = late && !lost ? malloc(length + 1) : NULL;
    if (kept) {
        link->held[link->held_count++] = (struct ss_held){
            memcpy(kept, frame, length), length, copies, link->position + overtakers,
            now_us + SS_HOLD_US};
    } else if (!lost) {
        deliver(link, frame, length, copies, now_us);
    } else {
        link->lost++;
        link->lost_bytes += length;
    }
    release_held(link, now_us);
}

u64 ss_link_release(struct ss_link *link, u64 now_us) {
    release_held(link, now_us);
    while (link->oldest && link->oldest->due_us <= now_us) {
        link->far_end.take(link->far_end.context, link->oldest->frame, link->oldest->length);
        forget_oldest(link);
    }
    u64 held_us = link->held_count ? link->held[0].due_us : SS_NEVER;
    return link->oldest && link->oldest->due_us < held_us ? link->oldest->due_us : held_us;
}

void ss_link_discard(struct ss_link *link) {
    while (link->held_count) free(link->held[--link->held_count].frame);
    while (link->oldest) forget_oldest(link);
}
