/* What the engine's roles ask of each other. Part of engine.h. */

/* packets.c */
static inline header packet_header(const ns_engine *e, uint8_t kind, int level, uint8_t target,
                                   uint64_t position)
{
    return (header){.version = VERSION, .kind = kind, .group = (uint16_t)e->config.group,
                    .epoch = (uint8_t)e->config.epoch, .target = target,
                    .seq = seq_of(e, position), .source = (uint8_t)e->nodes[0].me,
                    .ranks = e->top ? (uint16_t)e->config.rank : 0, .level = (uint8_t)level};
}
/* Writes a packet with its check. words is NULL for none. */
size_t packet_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet);
/* Reads a packet's words into scratch, and says whether its check holds. payload may be NULL. */
bool packet_read(ns_engine *e, const header *h, const uint8_t *payload);
void note_one(ns_engine *e, note n);
void note_each(ns_engine *e, uint32_t targets, uint8_t kind, int level, uint64_t position);
void note_flush(ns_engine *e, int level, uint64_t position);
/* Writes the packet of the first note that still calls for one. */
size_t notes_write_next(ns_engine *e, uint8_t *packet);

/* worker.c */
size_t worker_send_next(ns_engine *e, uint8_t *packet, uint64_t now);
size_t worker_write_contribution(ns_engine *e, uint64_t position, bool direct, uint8_t *packet);
size_t worker_write_result(ns_engine *e, uint64_t position, int level, uint8_t target,
                           uint8_t *packet);
void worker_on_result(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                      uint64_t now);
void worker_accept(ns_engine *e, uint64_t position, sum result, const uint32_t *words, uint64_t now);
void worker_on_ask(ns_engine *e, const header *h, uint64_t position);

/* prober.c. A probe with these flags passes the tracker by, and causes HELD or nothing. */
enum { ONLY_IF_HELD = FLAG_URGENT | FLAG_REDUCED | FLAG_DROPPABLE };
void prober_restart_stall(ns_engine *e, uint64_t now);
/* This chunk's result has come, so earlier ones that have none look lost. */
void prober_overtake(ns_engine *e, uint64_t position, uint64_t now);
void prober_on_held(ns_engine *e, const header *h, uint64_t position, uint64_t now);
void prober_tick(ns_engine *e, uint64_t now);

/* reducer.c */
/* The open sum of a chunk, or NULL if the chunk is finished, cannot be in flight, or is another
 * reducer's. */
sum *reducer_open(ns_engine *e, int level, uint64_t position);
void reducer_publish(ns_engine *e, uint64_t position, const sum *s, uint64_t now);
void reducer_on_partial(ns_engine *e, const header *h, uint64_t position, const uint8_t *payload,
                        uint64_t now);
void reducer_on_probe(ns_engine *e, const header *h, uint64_t position, uint64_t now);
void reducer_on_fence(ns_engine *e, uint64_t position, uint64_t now);
void reducer_on_result(ns_engine *e, const header *h, uint64_t position);
void reducer_tick(ns_engine *e, int level, uint64_t now);

/* delegate.c */
void delegate_climb(ns_engine *e, uint64_t position, const sum *s);
size_t delegate_write_sum(ns_engine *e, uint64_t position, uint8_t kind, uint8_t *packet);
void delegate_on_ask(ns_engine *e, const header *h, uint64_t position);

/* bounded.c */
static inline bool has_bound(const ns_engine *e, const ns_run *run)
{
    return run->loss_bound > 0 && run->op == OP_SUM && !e->config.servers;
}
/* A run too short to leave anything out is spared the trip through the reducers. */
static inline bool is_bounded(const ns_engine *e, const ns_run *run)
{
    return has_bound(e, run) && run->loss_bound * e->config.ranks * run->chunks >= 1;
}
static inline bool is_eager(const ns_run *run)
{
    return run->eager || run->loss_bound > 0;
}
/* The most chunks that a bounded run has open. */
static inline uint32_t bounded_lead(const ns_engine *e)
{
    return MAX(1, e->config.ring / 2);
}
/* A chunk of a bounded run is being sent. Returns its marks. */
uint8_t bounded_begin(ns_engine *e, ns_run *run, uint64_t chunk, uint64_t position);
/* A chunk that this rank decides is overdue. */
void bounded_on_overdue(ns_engine *e, uint64_t position);
void bounded_on_fence(ns_engine *e, uint64_t position, uint64_t now);
/* Decodes a droppable chunk's result, and records who is in it. */
void bounded_deliver(ns_engine *e, uint64_t position, uint32_t bitmap, const uint32_t *words);

/* codec.c. A chunk is small if all its blocks' codes are below the run's mean. */
uint32_t codec_mean_code(const ns_run *run);
bool codec_is_small(const ns_run *run, uint64_t chunk, uint32_t words);

/* heartbeats.c */
size_t heartbeats_write(ns_engine *e, uint8_t *packet, uint64_t now);
size_t heartbeats_write_sounding(ns_engine *e, uint8_t layer, uint8_t *packet, uint64_t now);
void heartbeats_receive(ns_engine *e, const header *h, uint64_t now);

/* peers.c */
enum { MISSED_BEATS = 5 };
static inline bool is_silent(const peer *p)
{
    return p->missed >= MISSED_BEATS;
}
/* A silent peer may only be paused. One that has just ended may still have packets on their way. */
static inline bool is_dead(const peer *p)
{
    return p->ended && is_silent(p);
}
/* Whether this rank is the one to speak for its rack. */
bool peers_choose_me(const ns_engine *e);
/* This rank's rack, as one peer. */
peer peers_summary(const ns_engine *e);
/* Stops the engine if a submitted chunk needs a peer that is gone. */
void peers_judge(ns_engine *e);
/* Some ranks not known to have sent this chunk, all in one rack. 0 if there are none. */
uint32_t peers_behind(const ns_engine *e, uint64_t position, uint32_t *rack);
/* Whom a call waits for, all in one rack: silent ranks, or else those that are behind. */
uint32_t peers_awaited(const ns_engine *e, uint32_t *rack);
