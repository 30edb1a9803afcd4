/* An ordinary bridge, which forwards each frame by its address alone. */
#include "network.h"

static void forward(struct sim_node *bridge, u32 from, struct frame *frame)
{
    (void)from;
    u32 port = (u32)get(frame, TARGET_IP, 4) - bridge->ip;
    if (port < bridge->ports)
        link_send(bridge->network, bridge->out[port], frame, bridge->now);
    else
        frame_give(bridge->network, frame);
}

static void run(struct sim_node *bridge, u64 horizon) { take_arrivals(bridge, horizon, forward); }

struct sim_node *sim_bridge_new(struct sim_network *network, u32 first_ip, u32 ports)
{
    struct sim_node *bridge = node_new(network, ports, run);
    if (bridge) {
        bridge->ip = first_ip;
        bridge->ports = ports;
    }
    return bridge;
}
