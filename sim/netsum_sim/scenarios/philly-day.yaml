# The busiest day of Microsoft's Philly trace (Jeon et al., ATC 2019, CC BY 4.0): the jobs of all
# teams, at their true lengths. The run is sampled, and takes a minute or two for each contender.
trace: {start: 2017-11-11, length: 24h, gpus: 2, largest: 32}
resample: 25%
policies: [dsa, netsum, unlimited]

# The cluster is that of `philly`, with four times the hosts and the slots.
hosts: 320
memory: 64KiB
link: {rate: 12.5Mbit, delay: 1.6ms, queue: 128kB}
lag: 1.6ms
ring: 256
jitter: 10ms
tick: 500ms
known_path: false

# Step times on one T4 at the smallest batch, as measured for Pollux (Qiao et al., OSDI 2021).
kinds:
  resnet-18: {model: resnet-18, compute: 42.3ms, shrink: 800}
  resnet-50: {model: resnet-50, compute: 146.2ms, shrink: 800}
  bert-base: {model: bert-base, compute: 441.6ms, shrink: 800}
