name: finetune
