/* The UDP ports of a switch that runs on a host. They frame datagrams as the real ones do. */
#include "network.h"

void sim_switch_bind(struct sim_node *node, struct sim_node *host, const struct sim_sockets *sockets)
{
    if (!node->host) {
        node->host = host;
        node->next_on_host = host->switches;
        host->switches = node;
    }
    node->sockets = *sockets;
}

bool sockets_receive(struct sim_node *host, struct frame *frame)
{
    u32 udp_port = (u32)get(frame, TARGET_PORT, 2);
    for (struct sim_node *node = host->switches; node; node = node->next_on_host) {
        const struct sim_sockets *sockets = &node->sockets;
        u32 index = udp_port - sockets->first_udp_port;
        if (index >= sockets->count)
            continue;
        put(frame, TARGET_MAC, 6, sockets->mac);
        put(frame, SOURCE_MAC, 6, (u64)2 << 40 | (index + 1));
        put(frame, TARGET_PORT, 2, sockets->udp_port);
        switch_receive(node, index + 1, frame, host->now);
        return true;
    }
    return false;
}

void sockets_send(struct sim_node *node, u32 port, struct frame *frame)
{
    put(frame, SOURCE_IP, 4, node->host->ip);
    put(frame, SOURCE_PORT, 2, node->sockets.first_udp_port + port - 1);
    host_send(node->host, frame, node->now);
}
