"""The process beside a Lan's bridges that relays its links with faults, until its input ends.

Its arguments are the links' settings, the seed and the interfaces. It prints the interfaces that
the bridges get in their place. Each line of input then has a link's index and its new losses, from
its host and to it, and is answered with an empty line.
"""

import contextlib
import sys

from netsum_testbed import ports
from netsum_testbed.links import Link
from netsum_testbed.plan import Cable, End

if __name__ == "__main__":
    link, seed = Link.model_validate_json(sys.argv[1]), int(sys.argv[2])
    cable = Cable(link, *(End(name, 0) for name in link.between))
    with contextlib.ExitStack() as stack:
        plugs = [
            ports.Attachment(interface, cable, ports.faults_of(link, seed, index))
            for index, interface in enumerate(sys.argv[3:])
        ]
        relays = [ports.behind_wire(plug, None, stack, offloads=True) for plug in plugs]
        print(*(interface for interface, _ in relays), flush=True)
        wires = [wire for _, wire in relays if wire]
        for index, up, down in map(str.split, sys.stdin):
            wires[int(index)].set_loss(float(up), float(down))
            print(flush=True)
