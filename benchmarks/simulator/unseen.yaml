# No default was chosen or changed on this scenario. Once one is, write another.
link: {rate: 40Gbit, delay: 5us, queue: 2MB}
words: 360
memory: 184320
grain: 20us
lag: 4us

jobs: 5
iterations: 2
spread: 500us
jitter: 150us
kinds:
  deep:
    workers: 6
    layers:
      - {size: 300kB, forward: 40us, backward: 80us}
      - {size: 600kB, forward: 40us, backward: 80us}
      - {size: 900kB, forward: 40us, backward: 80us}
      - {size: 1200kB, forward: 40us, backward: 80us}
  flat:
    workers: 3
    straggler: 200us
    layers:
      - {size: 4MB, forward: 100us, backward: 200us, partitions: 2}
  brief:
    workers: 5
    arrival: 600us
    layers:
      - {size: 500kB, forward: 150us, backward: 300us}
      - {size: 500kB, forward: 150us, backward: 300us}
