/* The native library's API, as Python sees it. cffi reads this file, so it has no preprocessor
 * lines: C includes it through netsum.h. Times are nanoseconds on any monotonic clock. */

enum { NS_BLOCK = 256, NS_GROUPS = 1024, NS_BAD_SEQS = 64 };
/* The ranks of a star or of a rack, and the racks of a group; and so the ranks of a group. */
enum { NS_MAX_RANKS = 32, NS_MAX_WORLD = 1024 };

/* ---- Codec: turns a run into chunks of words, and back. ---- */

enum ns_format {
    NS_RAW,     /* bytes, read as native 32-bit words */
    NS_HALF,    /* fixed point, two elements a word */
    NS_SINGLE,  /* fixed point, one word an element */
    NS_DOUBLE   /* fixed point, two words an element */
};
enum ns_dtype { NS_FLOAT16, NS_BFLOAT16, NS_FLOAT32, NS_FLOAT64 };

/* A block's code is 0 if its finite elements are all zero, and otherwise grows with the exponent
 * of the largest. This bit is set if it holds an Inf or a NaN. */
enum { NS_NON_FINITE = 0x8000 };

typedef struct ns_refinement ns_refinement;

/* What a run lets the engine leave unsent. Each element has a root, which is a rank. An engine may
 * ignore the route, as it does for a chunk with two roots, so it changes no value that is needed. */
enum ns_route {
    NS_TO_ALL,
    NS_TO_OWNER,    /* only the root needs the result: other ranks may never decode it */
    NS_FROM_SOURCE  /* every rank but the root gives zeros */
};

/* Consecutive chunks that every rank submits alike. The caller keeps the run and its buffers alive
 * until it is done or the engine has failed. input and output may be the same memory. */
typedef struct ns_run {
    int32_t format, op, layer;
    const void *input;
    void *output;               /* NULL discards the result */
    uint64_t length;            /* bytes if raw; otherwise elements, in the listed blocks */

    /* Raw: input holds the bytes from start to stop, and the rest are zeros. */
    uint64_t start, stop;
    uint32_t block_bytes;       /* unless it is 0, each so many bytes stand for a listed block */

    /* Fixed point. */
    int32_t dtype, ranks, divisor;
    int32_t absent;             /* ranks that the sums being decoded lack */
    const uint32_t *blocks;     /* which blocks of input and output travel, in order */
    const uint16_t *codes;      /* the agreed code of each listed block */
    const uint32_t *seeds;      /* NS_HALF only: seeds each listed block's rounding */
    ns_refinement *refinement;  /* NULL accepts every sum as it comes. Not for NS_HALF */
    uint64_t keep_from, keep_to;    /* unless keep_to is 0, output holds only these positions */

    /* Alike on every rank. The root at a position of input and output, in bytes if it lists no
     * blocks, is root + (origin + position) / share, or root itself if share is 0. */
    int32_t route, root;
    uint64_t origin, share;

    /* Written by the engine. */
    uint64_t chunks, sent, received;
    int32_t last_rank;          /* who came last to the latest chunk */
    struct ns_run *next;
    uint64_t left_out;          /* contributions that its results lack */
    uint64_t omitted;           /* those of them that are this rank's */

    /* Under a loss bound, each chunk ends in a tally of so many words: one for each 32 ranks, with a
     * bit for each that is in the sum. A divisor over 1 is cut in proportion. It is alike on every rank. */
    uint32_t tally;
    uint64_t allowance;         /* the most chunks that this rank may then leave out */
    uint32_t pool;              /* the version of the pool that all ranks hold; 0 keeps the last */
} ns_run;

uint64_t ns_chunks(const ns_run *run, uint32_t words);
/* Returns 0, and leaves out alone, if the chunk is known to be all zeros. */
int ns_encode(const ns_run *run, uint64_t chunk, uint32_t words, uint32_t *out);
void ns_decode(const ns_run *run, uint64_t chunk, uint32_t words, const uint32_t *in);
/* The root of all of a chunk's elements, or -1 if they have several, or the run has no route. */
int ns_chunk_root(const ns_run *run, uint64_t chunk, uint32_t words);
void ns_block_codes(int dtype, const void *values, uint64_t count, uint16_t *codes);
/* Sums count <= NS_BLOCK elements of each rank, stride bytes apart, in float64 in rank order. */
void ns_sum_small(int dtype, const void *values, uint64_t stride, int ranks, uint32_t count,
                  int divisor, void *out);

/* Divides sums, and rounds them once to dtype. If shrunk is given, it has the same sums of inputs
 * 2^NS_SHRINK_BITS times smaller, for those that have overflowed. */
enum { NS_SHRINK_BITS = 11 };
void ns_round_sums(int dtype, const double *sums, const double *shrunk, uint64_t count, int divisor,
                   void *out);

/* ---- Quarter precision: turns floats into lanes of words, whose sums a raw run finds. ---- */

/* The lanes have 8 bits up to this many ranks, and 16 above. */
enum { NS_QUARTER_RANKS = 42 };

/* A stretch of a tensor. All but rank is alike on every rank. */
typedef struct {
    int32_t dtype, ranks, rank, divisor;
    uint32_t seed;
    uint64_t first, count;      /* elements. first begins a block */
} ns_quarter;

uint32_t ns_quarter_block_words(int ranks);
/* Writes a code for each block. The ranks agree on the largest, and on NS_NON_FINITE if any has it.
 * feedback may be NULL. */
void ns_quarter_scales(const ns_quarter *c, const void *values, const float *feedback,
                       uint16_t *codes);
/* Writes the words of each block whose agreed scale is not 0, and leaves the rest in feedback. */
void ns_quarter_encode(const ns_quarter *c, const uint16_t *codes, const void *values,
                       float *feedback, uint32_t *words);
/* From the sums of all ranks' words, writes the elements between from and to. */
void ns_quarter_decode(const ns_quarter *c, const uint16_t *codes, const uint32_t *words,
                       uint64_t from, uint64_t to, void *out);

/* ---- Queue: one rank's collectives. Calls go in, and runs come out. ---- */

/* In an opening, a call has a descriptor, and then a tensor of up to NS_INLINE_BYTES or the codes of
 * its first NS_FIRST_BLOCKS. A rank's row has room for one call at least. */
enum { NS_DESCRIPTOR_BYTES = 16, NS_INLINE_BYTES = 256, NS_FIRST_BLOCKS = 128, NS_ROW_BYTES = 280 };
enum { NS_MAX_AXES = 64 };

enum ns_method {
    NS_COPY,        /* bytes, from each root */
    NS_RANK_ORDER,  /* floats, gathered and then summed in float64 */
    NS_BLOCKS,      /* floats, summed in block fixed point */
    NS_LIMBS,       /* integers, summed exactly */
    NS_KEYS,        /* max and min */
    NS_QUARTER      /* floats, summed at quarter precision */
};
enum ns_kind { NS_UNSIGNED, NS_SIGNED, NS_BOOL, NS_FLOAT };

typedef struct {
    uint32_t bytes;
    int32_t kind, dtype;        /* only a float has a dtype */
} ns_type;

/* What a call does, whatever its arrays. Ranks whose descriptors agree have the same plan. */
typedef struct {
    char descriptor[NS_DESCRIPTOR_BYTES];
    int32_t method;
    ns_type type;
    uint64_t length;            /* elements of each rank's input */
    /* The ranks from root on that give a copy its bytes, or that keep equal parts of a reduction.
     * With none, every rank keeps all of it. */
    uint32_t root, roots;
    int32_t divisor, least;     /* least turns a max into a min */
    int32_t format, bounded_format;     /* of a complete sum in blocks, and of any other */
    int32_t unrefined;          /* accepts every sum as it comes */
    double loss_bound;
} ns_plan;

typedef struct {
    uint64_t first, stop;
} ns_extent;

/* Where the items of an array lie, unless that is side by side in C order and native byte order. */
typedef struct {
    uint64_t item_bytes;
    const int32_t *order;       /* NULL, or where in an item each native byte is: -1 for a gap */
    int32_t axes;
    uint64_t shape[NS_MAX_AXES];
    int64_t steps[NS_MAX_AXES];
} ns_strides;

/* A row of bytes: those at data if count is 0, and otherwise arrays, with zeros between them. */
typedef struct {
    char *data;
    uint64_t count;
    char *const *arrays;
    const ns_extent *spans;             /* each array's place in the row, in order */
    const ns_strides *const *strides;   /* NULL, or with NULL for each array that needs none */
} ns_tensor;

/* A tensor of a list, as ranks compare them. */
typedef struct {
    uint64_t dtype, length;
} ns_member;

/* What one rank called, once calls differ. */
typedef struct {
    char descriptor[NS_DESCRIPTOR_BYTES];
    ns_member member;
} ns_evidence;

enum ns_call_state { NS_PENDING, NS_DONE, NS_MISMATCHED, NS_FAILED };

/* The caller keeps a call, and all that it points to, alive for as long as it is pending. */
typedef struct ns_call {
    const ns_plan *plan;
    ns_tensor input, output;
    ns_tensor feedback;         /* empty, or a float32 for each element of a sum of floats */
    int32_t layer;
    int32_t blocking;           /* no other call is likely to be posted before it ends */
    /* NS_HALF rounds a block by seed, plus its array's entry in seeds, plus its place there.
     * NS_QUARTER's seed is alike on every rank, and the queue sets it unless the call has one. */
    uint32_t seed;
    int32_t has_seed;
    const uint32_t *seeds;
    const ns_member *members;   /* of a list */
    uint64_t member_count;

    /* Written by the queue. */
    int32_t state;
    ns_evidence *evidence;      /* by rank, if the call or a list's first part is mismatched */
    uint64_t odd_member;        /* 1 + the index of the first member that differs, or 0 */

    /* The queue's own. */
    struct ns_call *next;
    uint64_t number, fences;    /* the calls and the fences before it */
    uint64_t after;             /* how many calls must have ended before it opens */
    uint64_t begun;             /* elements */
    ns_extent reads, writes, feeds;
    uint32_t part, segments;
    uint8_t examined, refused, complete;
    uint16_t scales[NS_FIRST_BLOCKS];
} ns_call;

typedef struct {
    uint32_t words, ranks, rank;
    uint32_t gathered_bytes;    /* a lone call opens with whole tensors if all ranks' fit in this */
} ns_queue_config;

/* From the end of the first lone opening to the end of the latest, as in controller.proto. */
typedef struct {
    uint64_t openings, came_last;
    uint64_t time, busy_time, opening_time;
} ns_pace;

/* Any thread may read it. */
typedef struct {
    int64_t busy;               /* the time spent in calls; during one, that less now and less 1 */
    uint64_t first_call;
    uint64_t waited_for[NS_MAX_WORLD];  /* for lone openings, by the rank that came last */
    ns_pace pace;
    uint64_t memory, most_memory;       /* bytes held for segments */
    int32_t out_of_memory;      /* the caller must then stop the engine, and fail the queue */
} ns_queue_status;

typedef struct ns_queue ns_queue;

ns_queue *ns_queue_new(const ns_queue_config *config);
void ns_queue_free(ns_queue *queue);
/* Any thread may call these three. The parts of a list are accepted or refused together. Calls that
 * are posted after a fence wait until it is released, and fences are released in order. */
void ns_queue_post(ns_queue *queue, ns_call *parts, uint32_t count);
void ns_queue_fence(ns_queue *queue);
void ns_queue_release(ns_queue *queue);
/* The version of this rank's latest pool. Later runs carry it once an opening finds it on all. */
void ns_queue_offer(ns_queue *queue, uint32_t pool);
/* Takes up new calls and finished runs, and returns the next run to submit. Call it until NULL. */
ns_run *ns_queue_advance(ns_queue *queue, uint64_t now);
/* The run that must be done before anything more can happen, or NULL if none is in flight. */
ns_run *ns_queue_awaited(ns_queue *queue);
/* Once the engine has stopped: fails every pending call. No later call begins. */
void ns_queue_fail(ns_queue *queue);
const ns_queue_status *ns_queue_inspect(const ns_queue *queue);
void ns_call_free_evidence(ns_call *call);

/* ---- Corruption: the one rule for when damage is beyond repair. Both engines apply it. ---- */

/* An engine counts failed checks in the first two fields, and zeroes all of it at each result. */
typedef struct {
    uint32_t bad_packets, bad_heartbeats;
    uint32_t judged_packets, judged_heartbeats;     /* the two counts when they were last judged */
    uint32_t packet_strikes, heartbeat_strikes;     /* the heartbeat intervals in which each grew */
    uint64_t judged_at;
} ns_corruption;

/* Returns whether the damage is beyond repair. An engine calls it before each heartbeat that it
 * sends. switch_silence is as in ns_health, and waiting says that a chunk has no result yet. */
int ns_corruption_judge(ns_corruption *c, uint64_t now, uint64_t switch_silence, int waiting);
/* The failed checks, if there are enough to explain why no result comes, and otherwise 0. */
uint32_t ns_corruption_evidence(const ns_corruption *c);

/* ---- Engine: one rank of one group. Packets and the time go in, packets come out. ---- */

typedef struct {
    uint32_t words, ranks, rank, group, epoch, first_seq, ring, window;

    /* The rest may be left 0. */
    uint32_t key;               /* the group's secret, on which every check depends */
    uint32_t backlog;           /* packets to keep queued on the path; 0 for 160 */
    uint64_t granularity;       /* of timers: how late a host may serve a packet; 0 for 1 ms */
    uint8_t racks[NS_MAX_WORLD];    /* each rank's, numbered from 0 with none empty */

    /* For the baselines only: see engine/baselines. */
    uint32_t servers;           /* dedicated reducers, whose ranks follow the workers' */
    uint32_t fixed_window;      /* keeps the whole window in flight, whatever the path does */
    uint64_t reminder;          /* with no tracker: how often a reducer flushes an open sum's slot */
} ns_config;

typedef struct {
    uint64_t chunks, switch_chunks, reducer_chunks, retransmits, probes;
    uint64_t bytes_sent, bytes_received, corrupt, foreign;
    uint64_t evicted_by[NS_GROUPS];     /* this reducer's chunks, by the group that took the slot */
    uint64_t reminders;
    /* Bounded runs: the contributions due, and the chunks that lacked each rank. */
    uint64_t contributions, left_out[NS_MAX_WORLD];
    /* Sums out of a switch that failed their check. The nth had seq bad_seq[n % NS_BAD_SEQS]. */
    uint64_t bad_sums;
    uint32_t bad_seq[NS_BAD_SEQS];
    uint64_t partials;          /* received, whether or not they were needed */
} ns_counters;

typedef struct {
    int32_t state;              /* wire.State */
    uint32_t blame;             /* after a failure: the ranks that caused it */
    int32_t witness;            /* the rank that noticed */
    uint32_t behind;            /* silent ranks, or those yet to send the oldest open chunk */
    uint32_t corrupt;           /* ns_corruption_evidence */
    uint64_t switch_silence;    /* since this rank's own heartbeat last came back */
    uint32_t blame_rack, behind_rack;   /* the rack whose ranks each bitmap counts */
    uint32_t path;              /* the chunks in flight that keep its link busy; 0 until measured */
    uint64_t stalled;           /* for how long chunks have been open with no result */
} ns_health;

/* The switches among which a group's chunks are striped, as in controller.proto. */
enum { NS_MAX_SWITCHES = 64, NS_POOL_LANES = 1024 };

typedef struct {
    uint32_t id, ip, udp_port, share;   /* in host byte order */
} ns_switch;

typedef struct {
    uint32_t version, stripe, count;
    ns_switch switches[NS_MAX_SWITCHES];
} ns_pool;

typedef struct {
    uint32_t id, silent;
    uint64_t chunks, pings, ping_time, least_ping;
    uint64_t lost, lost_in_runs, bursts, burst_rates, burst_bytes;
} ns_switch_counters;

/* Each lane's index among the switches. A chunk's lane is position / stripe % NS_POOL_LANES. */
void ns_deal_lanes(const ns_pool *pool, uint8_t *lanes);

typedef struct ns_engine ns_engine;

ns_engine *ns_engine_new(const ns_config *config, uint64_t now);
void ns_engine_free(ns_engine *engine);
/* Bytes allocated. It depends on the configuration alone. */
uint64_t ns_engine_memory(const ns_engine *engine);
void ns_engine_submit(ns_engine *engine, ns_run *run);
/* Which chunk of a submitted run takes its nth seq. Both engines keep to this order. */
uint64_t ns_chunk_in_turn(const ns_run *run, uint64_t turn);
/* A run is finished only here, never by ns_engine_poll. */
void ns_engine_receive(ns_engine *engine, const uint8_t *packet, size_t size, uint64_t now);
/* Writes the next packet to send, and returns its size, or 0 if there is none for now. */
size_t ns_engine_poll(ns_engine *engine, uint8_t *packet, uint64_t now);
/* Where that packet goes. Until the engine is given a pool, its one switch has the port 0. */
const ns_switch *ns_engine_destination(const ns_engine *engine);
/* Whether a packet from this address comes from a switch of its latest pool or the agreed one. */
int ns_engine_knows(const ns_engine *engine, uint32_t ip, uint32_t udp_port);
/* The shares of the first pool apply at once, and later ones with the first run that names their
 * version. A switch that is no longer listed is left at once. Returns 0 if the pool is malformed. */
int ns_engine_set_pool(ns_engine *engine, const ns_pool *pool, uint64_t now);
uint32_t ns_engine_pool_version(const ns_engine *engine);
/* Writes the counters of the latest pool's switches, and returns how many there are. */
uint32_t ns_engine_switches(const ns_engine *engine, ns_switch_counters *out);
/* When to poll again if nothing arrives. */
uint64_t ns_engine_wakeup(const ns_engine *engine);
void ns_engine_set_window(ns_engine *engine, uint32_t window);
void ns_engine_set_reminder(ns_engine *engine, uint64_t reminder);
/* Leaves or fails: drops every run and tells the peers. Results already held are still served. */
void ns_engine_stop(ns_engine *engine, int state, uint32_t blame);
/* The same, blaming ranks of any rack, not of this rank's own. */
void ns_engine_blame(ns_engine *engine, int state, uint32_t rack, uint32_t blame);
/* Stops if a peer has died or failed, though no run needs it yet. Says whether it has failed. */
int ns_engine_check_peers(ns_engine *engine);
/* The processes of these ranks of a rack are said to have ended. Each is dead once it is silent too,
 * and a heartbeat from it takes that back. */
void ns_engine_mark_ended(ns_engine *engine, uint32_t rack, uint32_t ranks);
/* Writes one of the heartbeats that say so. Another process sends them in turn, from its socket. */
enum { NS_ENDED_HEARTBEATS = 60 };
size_t ns_ended_heartbeat(const ns_config *config, uint32_t turn, uint8_t *packet);
/* Whether no live peer can still need a result from this rank. A server is needed for as long as
 * any worker runs. */
int ns_engine_settled(const ns_engine *engine);
void ns_engine_inspect(const ns_engine *engine, uint64_t now, ns_counters *counters,
                       ns_health *health);

/* ---- Progress: the one thread of a process that serves its drivers while nobody waits. ---- */

typedef struct ns_progress ns_progress;

ns_progress *ns_progress_new(void);
/* For this long from now, an idle engine may rest: it then only answers heartbeats. */
void ns_progress_allow_rest(ns_progress *progress, uint64_t duration);
/* Its drivers must be freed first. */
void ns_progress_free(ns_progress *progress);

/* ---- Driver: an engine on a UDP socket. Any thread may call it. ---- */

typedef struct ns_driver ns_driver;

/* With no pool, the socket is connected to the only switch. */
ns_driver *ns_driver_new(ns_progress *progress, const ns_config *config, const ns_pool *pool,
                         int socket);
/* From now on, whichever thread does the I/O also advances the queue, which outlives the driver. */
void ns_driver_attach(ns_driver *driver, ns_queue *queue);
/* Sends what the queue has ready, and goes on in the background. */
void ns_driver_start(ns_driver *driver);
/* Returns the call's state once it has ended, or on a signal or a timeout. */
int ns_driver_finish(ns_driver *driver, ns_queue *queue, const ns_call *call, uint64_t timeout);
void ns_driver_set_window(ns_driver *driver, uint32_t window);
int ns_driver_set_pool(ns_driver *driver, const ns_pool *pool);
uint32_t ns_driver_switches(ns_driver *driver, ns_switch_counters *out);
void ns_driver_set_reminder(ns_driver *driver, uint64_t reminder);
void ns_driver_mark_ended(ns_driver *driver, uint32_t rack, uint32_t ranks);
int ns_driver_check_peers(ns_driver *driver);
void ns_driver_stop(ns_driver *driver, int state, uint32_t blame);
void ns_driver_blame(ns_driver *driver, int state, uint32_t rack, uint32_t blame);
/* Like ns_driver_finish, for ns_engine_settled. */
int ns_driver_settle(ns_driver *driver, uint64_t timeout);
void ns_driver_inspect(ns_driver *driver, ns_counters *counters, ns_health *health);
void ns_driver_free(ns_driver *driver);
