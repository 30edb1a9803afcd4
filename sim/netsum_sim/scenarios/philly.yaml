# Two days of one team's jobs in Microsoft's Philly trace (Jeon et al., ATC 2019, CC BY 4.0).
# This is the window to tune on. Five more are held out:
#   --sweep trace.start=2017-10-14,2017-10-24,2017-11-03,2017-11-13,2017-11-23
trace: {start: 2017-10-04, length: 48h, cluster: ee9e8c, compression: 10800, gpus: 2, largest: 32}

# The cluster is our assumption: links of 10 Gbit/s and 2 us, slowed 800 times to match `shrink`.
# A round trip holds as many chunks as it would there, and the switch has 64 slots.
hosts: 80
link: {rate: 12.5Mbit, delay: 1.6ms, queue: 128kB}
lag: 1.6ms
memory: 16KiB
ring: 256
jitter: 10ms
tick: 500ms
known_path: false
policies: [static, fcfs, dsa, fair, netsum, unlimited]

# Step times on one T4 at the smallest batch, as measured for Pollux (Qiao et al., OSDI 2021).
kinds:
  resnet-18: {model: resnet-18, compute: 42.3ms, shrink: 800}
  resnet-50: {model: resnet-50, compute: 146.2ms, shrink: 800}
  bert-base: {model: bert-base, compute: 441.6ms, shrink: 800}
