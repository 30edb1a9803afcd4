# Jobs shaped like real models, at 1/64 of their sizes and of 100 Gbit/s. --sweep scale=1 is the
# whole. The compute times are assumptions, for a fast accelerator and a small batch.
link: {rate: 100Gbit, delay: 20us, queue: 16MB}
words: 64
memory: 1MB
ring: 16384
grain: 20us
scale: 0.015625

jobs: 6
workers: 4
spread: 10ms
jitter: 1ms
kinds:
  resnet-50: {model: resnet-50, compute: 20ms, iterations: 4}
  vgg-16: {model: vgg-16, compute: 30ms, iterations: 2}
  gpt-2: {model: gpt-2, compute: 40ms, iterations: 2, straggler: 2ms}
