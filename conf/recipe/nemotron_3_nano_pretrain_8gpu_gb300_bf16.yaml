# @package _global_
defaults:
  - base/nemotron_3_nano
  - override /hardware: gb300

train: {micro_batch: 4}
