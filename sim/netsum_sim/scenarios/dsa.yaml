# After the evaluation of DSA (Wang et al., ICNP 2023). --sweep mix=a,b,a+b gives its three mixes.
link: {rate: 100Gbit, delay: 2.5us, queue: 4MB}
words: 64
memory: 5MB
ring: 4096
grain: 20us

jobs: 8
workers: 8
iterations: 2
spread: 1ms
jitter: 300us
openings: false
mix: a+b
kinds:
  a:
    layers:
      - {size: 8MB, partitions: 2, forward: 320us}
      - {size: 8MB, partitions: 2, forward: 320us}
    order: [2, 1, 1, 2]
  b:
    layers:
      - {size: 4MB, partitions: 2, forward: 640us}
      - {size: 4MB, partitions: 2, forward: 640us}
    order: [2, 1, 1, 2]
