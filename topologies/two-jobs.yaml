# Two jobs on one switch. At the prompt, `job large` and `job small` start them.
switches: [s1]
hosts: [h1, h2, h3, h4, h5, h6]
link:
  rate: 200mbit
links:
  # One host is far away, on a slower link that loses packets.
  - between: [h6, s1]
    rate: 100mbit
    delay: 1ms
    loss: 0.1%
jobs:
  large:
    hosts: [h1, h2, h3, h4]
    command: examples/digits.py --hidden 256 256 --epochs 5 --remaining-time 60
  small:
    hosts: [h5, h6]
    command: examples/digits.py --hidden 512 --epochs 5 --remaining-time 5
