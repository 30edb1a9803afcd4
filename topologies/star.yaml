# Four hosts on one switch. `star:N` is the same with N hosts and no limits on the links.
hosts: 4
link:
  rate: 200mbit
  delay: 0ms
  loss: 0%
  mtu: 1500
