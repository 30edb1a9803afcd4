# One job of 1,024 ranks in 32 racks, under four spines.
link: {rate: 25Gbit, delay: 2.5us, queue: 1MB}
racks: {spines: 4, leaves: 32, hosts: 32}
grain: 20us
policies: [netsum-no-openings]

workers: 1024
jitter: 20us
kinds:
  wide:
    layers:
      - {size: 64KiB, forward: 50us, backward: 50us}
