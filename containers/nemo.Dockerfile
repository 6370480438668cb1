# On NVIDIA's NeMo image, which has torch, Transformer Engine and Megatron-Core. For x86-64 and Arm.
#   docker build -f containers/nemo.Dockerfile -t harness:nemo .
ARG TAG=26.08
FROM nvcr.io/nvidia/nemo:${TAG}

COPY pyproject.toml README.md /opt/harness/
COPY conf /opt/harness/conf
COPY harness /opt/harness/harness
COPY containers/install.sh /opt/harness/
# The fla extra holds fla at 0.5.2, whatever the image has: Megatron cannot import 0.6.
RUN /opt/harness/install.sh "/opt/harness[hf,fla]"

WORKDIR /workspace
CMD ["harness", "doctor"]
