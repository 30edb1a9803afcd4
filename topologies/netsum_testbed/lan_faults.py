"""The process beside a Lan's bridges that relays its links with faults, until its input ends.

Its arguments are the links' settings, the seed and the interfaces. It prints the interfaces that
the bridges get in their place.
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
        print(*(ports.behind_wire(p, None, stack, offloads=True)[0] for p in plugs), flush=True)
        sys.stdin.read()
