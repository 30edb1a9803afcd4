# Two days of one team's jobs in Microsoft's Philly trace (Jeon et al., ATC 2019, CC BY 4.0).
# This is the window to tune on. Five more are held out:
#   --sweep trace.start=2017-10-14,2017-10-24,2017-11-03,2017-11-13,2017-11-23
trace: {start: 2017-10-04, length: 48h, cluster: ee9e8c, compression: 8640, gpus: 2, largest: 32}

# The cluster is our assumption. `scale` leaves 64 slots, and the delay is stretched as much as the
# rate is cut, so that a round trip holds as many chunks as it would with a delay of 2 us.
hosts: 80
link: {rate: 10Gbit, delay: 2ms, queue: 128MB}
memory: 16MiB
ring: 65536
scale: 0.0009765625
lag: 2ms
jitter: 10ms
tick: 500ms
policies: [static, fcfs, dsa, fair, netsum, unlimited]

# Step times on one T4 at the smallest batch, as measured for Pollux (Qiao et al., OSDI 2021).
kinds:
  resnet-18: {model: resnet-18, compute: 42.3ms}
  resnet-50: {model: resnet-50, compute: 146.2ms}
  bert-base: {model: bert-base, compute: 441.6ms}
