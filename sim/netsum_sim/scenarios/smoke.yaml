# Four small jobs that are short of slots. It takes seconds.
link: {rate: 25Gbit, delay: 2.5us, queue: 1MB}
words: 64
memory: 32KiB
grain: 20us

jobs: 4
workers: 4
iterations: 2
spread: 200us
jitter: 100us
openings: false
kinds:
  heavy:
    layers:
      - {size: 400kB, forward: 50us, backward: 50us}
      - {size: 400kB, forward: 50us, backward: 50us}
  light:
    layers:
      - {size: 100kB, forward: 100us, backward: 100us}
      - {size: 200kB, forward: 100us, backward: 100us}
