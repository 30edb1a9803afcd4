# Short and long jobs on the same hosts, so that they contend for links as well as slots.
link: {rate: 25Gbit, delay: 2.5us, queue: 1MB}
words: 64
memory: 64KiB
grain: 20us
hosts: 4

jobs: 6
workers: 4
spread: 1ms
jitter: 100us
kinds:
  long:
    iterations: 3
    layers:
      - {size: 500kB, forward: 50us, backward: 100us}
      - {size: 1MB, forward: 50us, backward: 100us}
  short:
    iterations: 2
    layers:
      - {size: 200kB, forward: 50us, backward: 100us}
      - {size: 300kB, forward: 50us, backward: 100us}
