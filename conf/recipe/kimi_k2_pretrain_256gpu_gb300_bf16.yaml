# @package _global_
defaults:
  - base/kimi_k2
  - override /hardware: gb300

gpus: 256
parallel: {pp: 4, vp: 4, ep: 64, split: "Et*4|(t*4|)*14tL"}
train: {micro_batch: 2}
