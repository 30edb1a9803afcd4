# One job of 128 workers on ordinary hosts, summed in two levels over a pool of switches.
link: {rate: 200Mbit, delay: 50us, queue: 4MB}
pool: {spares: 64}
words: 360
memory: 4MB
policies: [netsum]

workers: 128
iterations: 1
kinds:
  sum:
    layers:
      - {size: 8MiB}
