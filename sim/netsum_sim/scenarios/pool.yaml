# One job on ordinary hosts, which sums one tensor again and again over a pool of switches.
link: {rate: 200Mbit, delay: 50us, queue: 4MB}
pool: {spares: 4}
words: 360
memory: 4MB
policies: [netsum]

workers: 8
iterations: 3
kinds:
  sum:
    layers:
      - {size: 8MiB}
