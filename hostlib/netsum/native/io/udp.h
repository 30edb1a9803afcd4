/* The UDP transport: it moves packets between an engine and a socket, in batches. */
#ifndef UDP_H
#define UDP_H

#include "../netsum.h"

typedef struct udp udp;

udp *udp_new(int socket, size_t packet_bytes);
void udp_free(udp *u);
/* Neither blocks. udp_send returns false if the socket is full and has packets left to take. */
bool udp_send(udp *u, ns_engine *engine, uint64_t now);
/* Returns true if there may be more to read. */
bool udp_receive(udp *u, ns_engine *engine, uint64_t now);

#endif
