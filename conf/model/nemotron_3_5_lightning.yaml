# Nemotron-3.5-Lightning: Nano with an MTP block that is run twice. From Megatron-Bridge @067f987df.
defaults: [nemotron_3_nano, _self_]
name: nemotron_3_5_lightning
mtp_layers: 2
mtp_pattern: "*E"
mtp_loss_scale: 0.3
