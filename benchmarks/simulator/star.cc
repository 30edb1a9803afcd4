// ns-3 on the simulator's packet load, at its cheapest: point-to-point devices, no IP stack, no
// payload and no sums. Prints the frames that crossed a link, and the CPU seconds they took.
#include <ns3/core-module.h>
#include <ns3/network-module.h>
#include <ns3/point-to-point-module.h>

#include <cstdio>
#include <ctime>

using namespace ns3;

int main()
{
    const int hosts = 64, window = 512, frame = 330, ipv4 = 0x0800;
    const long limit = 500000;
    long frames = 0;
    NetDevice::ReceiveCallback bounce(
        [&](Ptr<NetDevice> device, Ptr<const Packet> packet, uint16_t, const Address &from) {
            if (++frames == limit)
                Simulator::Stop();
            return device->Send(packet->Copy(), from, ipv4);
        });

    PointToPointHelper cable;
    cable.SetDeviceAttribute("DataRate", StringValue("100Gbps"));
    cable.SetChannelAttribute("Delay", StringValue("2500ns"));
    cable.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("4096p"));
    cable.DisableFlowControl();
    Ptr<Node> hub = CreateObject<Node>();
    for (int host = 0; host < hosts; host++) {
        NetDeviceContainer ends = cable.Install(CreateObject<Node>(), hub);
        ends.Get(0)->SetReceiveCallback(bounce);
        ends.Get(1)->SetReceiveCallback(bounce);
        for (int sent = 0; sent < window; sent++)
            ends.Get(0)->Send(Create<Packet>(frame), ends.Get(1)->GetAddress(), ipv4);
    }
    std::clock_t start = std::clock();
    Simulator::Run();
    std::printf("%ld %f\n", frames, double(std::clock() - start) / CLOCKS_PER_SEC);
    Simulator::Destroy();
}
