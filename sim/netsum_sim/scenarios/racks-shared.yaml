# Four jobs that each span four racks, and are short of slots at the leaves and at the spines.
link: {rate: 25Gbit, delay: 2.5us, queue: 1MB}
racks: {spines: 2, leaves: 4, hosts: 8, interleave: true}
memory: 16KiB
grain: 20us
policies: [static, none, netsum]

jobs: 4
workers: 8
iterations: 2
spread: 200us
jitter: 100us
kinds:
  heavy:
    layers:
      - {size: 400kB, forward: 50us, backward: 50us}
      - {size: 400kB, forward: 50us, backward: 50us}
  light:
    layers:
      - {size: 100kB, forward: 100us, backward: 100us}
      - {size: 200kB, forward: 100us, backward: 100us}
