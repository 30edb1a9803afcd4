/* Tagged messages between two ranks. They share no state with the collectives.
 *
 * A sender offers a message. Once a receive matches it, the receiver grants its inbox, and the
 * bytes stream through that. One thread at a time may use a mailbox, but for mail_interrupt. */
#ifndef MAIL_H
#define MAIL_H

#include "group.h"
#include "views.h"

enum { ANY_RANK = -1 };

typedef struct transfer {
    struct transfer *next;
    bool sending;
    int peer;
    int64_t tag;
    row row;
    uint64_t deadline;
    uint64_t number; /* in its channel, once it is offered or matched */
    size_t bytes, moved;
    status status; /* MISMATCH if the message is longer than its buffer */
} transfer;

typedef struct offer offer;

typedef struct {
    group *group;
    transfer *pending, *finished;
    transfer *inbound; /* the receive that has the inbox */
    offer *offers;     /* those that no receive has matched, oldest first */
    _Atomic bool closing; /* transfers that would have to wait are DROPPED */
    _Atomic bool interrupted;
    uint64_t look_at;
    patience patience;
} mailbox;

void mail_post(mailbox *m, transfer *t);
/* Returns a list of the transfers that have ended, once there are any or it is interrupted. */
transfer *mail_progress(mailbox *m);
void mail_interrupt(mailbox *m);
void mail_free(mailbox *m);

#endif
