/* The packet loop's API. cffi reads it, so it holds declarations only. Times are nanoseconds. */

struct sim_network;
struct sim_node;
struct sim_link;
struct sim_rank;

/* The addresses of the real code: the switch's core, the host engine, and the queue of calls. */
struct sim_calls {
    uintptr_t switch_process, switch_release, switch_wakeup, switch_work;
    uintptr_t engine_submit, engine_receive, engine_poll, engine_wakeup;
    uintptr_t engine_destination, engine_pool_version, queue_advance, queue_offer;
};

/* One direction of a cable. */
struct sim_cable {
    double rate, loss;          /* bits a second, and the chance that a frame is lost */
    uint64_t delay, seed;
    uint64_t lag;               /* the far end takes what has come up to this long after the first */
    uint64_t queue;             /* the bytes that may wait at a host or a bridge; 0 for any number */
};

struct sim_link_counts {
    uint64_t frames, bytes, lost;
    uint64_t overflowed;        /* frames that found the queue full, and are in no other count */
};

/* A switch's ports 1 to count, as consecutive UDP ports of its host. To the program, a datagram is
 * addressed to mac and udp_port. */
struct sim_sockets {
    uint32_t first_udp_port, count, udp_port;
    uint64_t mac;
};

/* What a rank sums. Each piece of a tensor is read from inputs at an offset below period, and must
 * come back as expected has it there. Both hold period + piece_words words. */
struct sim_pattern {
    const uint32_t *inputs, *expected;
    uint32_t period, piece_words;
};

struct sim_rank_counts {
    uint64_t finished, finished_at;     /* tensors, and when the latest was */
    uint64_t verified, wrong;           /* bytes of results */
    uint64_t partials;                  /* partial sums that reached its reducer */
};

/* A function that returns a pointer gives NULL if memory ran out. The network owns all it makes. */
struct sim_network *sim_network_new(const struct sim_calls *calls, uint32_t words);
void sim_network_free(struct sim_network *network);
/* The core's ports must be shaped to the rates of their links. */
struct sim_node *sim_switch_new(struct sim_network *network, uintptr_t core, uint32_t cpu_port);
/* Gives a switch another core. What the old one had queued is lost. */
void sim_switch_restart(struct sim_node *node, uintptr_t core);
/* A switch takes so long over each frame from now on, and those that come meanwhile wait. */
void sim_switch_set_frame_time(struct sim_node *node, uint64_t frame_time);
/* Has a switch run on a host, with no cables. A later call with a count of 0 closes its ports. */
void sim_switch_bind(struct sim_node *node, struct sim_node *host, const struct sim_sockets *sockets);
/* Port n must lead to the host whose address is first_ip + n. */
struct sim_node *sim_bridge_new(struct sim_network *network, uint32_t first_ip, uint32_t ports);
/* Its ranks are asked for packets only while fewer than queue bytes wait to leave. */
struct sim_node *sim_host_new(struct sim_network *network, uint32_t ip, uint64_t queue);
/* A switch's ports are below 512. A host has port 0, and one that runs a switch needs a link from
 * its port 1 to itself, on which frames wait for nothing but the delay. */
struct sim_link *sim_link_new(struct sim_node *from, uint32_t from_port, struct sim_node *to,
                              uint32_t to_port, const struct sim_cable *cable);
/* A switch's core must be given the same rate for that port. */
void sim_link_set_rate(struct sim_network *network, struct sim_link *link, double rate);
/* A loss of 1 cuts the link. */
void sim_link_set_loss(struct sim_link *link, double loss);
struct sim_link_counts sim_link_counts(const struct sim_link *link);

/* Runs the packets of the time before until, or stops sooner because tensors have finished.
 * Returns how many ranks that holds for, or -1 if memory ran out. Each one's host stands still at
 * finished_at until a later call goes past that time. */
int sim_advance(struct sim_network *network, uint64_t until);
/* Takes one of those ranks. */
struct sim_rank *sim_take_finished(struct sim_network *network);
/* A frame arrives at a switch from outside the network: the controller's. */
void sim_inject(struct sim_node *node, uint32_t port, const uint8_t *frame, size_t length,
                uint64_t now);
/* Takes the oldest frame that has left by the CPU port, cut to room. Returns its length, or 0. */
size_t sim_take_packet_in(struct sim_node *node, uint8_t *frame, size_t room);

/* framing is the Ethernet, IPv4 and UDP headers of what the engine sends. A rank that is given a
 * queue of calls needs no pattern. */
struct sim_rank *sim_rank_new(struct sim_node *host, uintptr_t engine, const uint8_t *framing,
                              const struct sim_pattern *pattern, uint64_t now);
/* The engine is not called again. */
void sim_rank_free(struct sim_rank *rank);
/* Queues a tensor of whole words. Tensors finish in order. False if memory ran out. */
bool sim_rank_send(struct sim_rank *rank, uint64_t words, int32_t layer_term, uint64_t now);
/* From now on the rank's runs come from this ns_queue, and its packets go to its pool's switches. */
void sim_rank_attach(struct sim_rank *rank, uintptr_t queue);
/* Counts an ns_call that has been posted as a tensor, which finishes when the call ends. */
bool sim_rank_await(struct sim_rank *rank, uintptr_t call, uint64_t now);
/* For after the caller has changed the engine. */
void sim_rank_wake(struct sim_rank *rank, uint64_t now);
struct sim_rank_counts sim_rank_counts(const struct sim_rank *rank);
