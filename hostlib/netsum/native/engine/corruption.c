/* The judge of corruption, for both engines. A packet that fails its check is dropped, and repaired
 * as a lost one is. Damage is beyond repair only if it goes on, and no result comes meanwhile. */
#include "../netsum.h"

/* A strike is a heartbeat interval that brought failed checks. So many take 3 s or more. */
enum { MAX_STRIKES = 15 };
/* An engine may send a heartbeat early, and that one ends no interval. */
#define MIN_INTERVAL (150 * MS)
/* Heartbeats that have not come back for this long are taken to be damaged as a rule. */
#define SILENCE (1000 * MS)
/* So many failed checks with no result explain a call that has timed out. */
enum { MIN_EVIDENCE = 16 };

int ns_corruption_judge(ns_corruption *c, uint64_t now, uint64_t switch_silence, int waiting)
{
    if (now - c->judged_at < MIN_INTERVAL)
        return 0;
    /* A path that damages even heartbeats lets few repairs through, and looks silent. Otherwise a
     * damaged heartbeat holds up no chunk, and a long wait for a late rank must not add them up. */
    if (!waiting || switch_silence < SILENCE)
        c->bad_heartbeats = c->judged_heartbeats = c->heartbeat_strikes = 0;
    if (c->bad_packets != c->judged_packets)
        c->packet_strikes++;
    else if (c->bad_heartbeats != c->judged_heartbeats)
        c->heartbeat_strikes++;
    c->judged_packets = c->bad_packets;
    c->judged_heartbeats = c->bad_heartbeats;
    c->judged_at = now;
    return c->packet_strikes + c->heartbeat_strikes >= MAX_STRIKES;
}

uint32_t ns_corruption_evidence(const ns_corruption *c)
{
    uint32_t bad = c->bad_packets + c->judged_heartbeats;
    return bad >= MIN_EVIDENCE ? bad : 0;
}
