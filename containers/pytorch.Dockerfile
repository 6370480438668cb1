# On NVIDIA's PyTorch image, which has torch and Transformer Engine. For x86-64 and Arm.
#   docker build -f containers/pytorch.Dockerfile -t harness:pytorch .
ARG TAG=26.04-py3
FROM nvcr.io/nvidia/pytorch:${TAG}

COPY pyproject.toml README.md /opt/harness/
COPY conf /opt/harness/conf
COPY harness /opt/harness/harness
COPY containers/install.sh /opt/harness/
# Not the megatron extra: it asks for triton, which would overwrite the image's build where that has another name.
RUN /opt/harness/install.sh "/opt/harness[hf,fla]" "megatron-core>=0.18,<0.22" psutil

WORKDIR /workspace
CMD ["harness", "doctor"]
