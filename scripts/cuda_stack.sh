# Sourced by the other scripts. `prepare_cuda_stack` makes or updates, in $venv, the libraries that a GPU cluster runs:
# Python 3.12, torch for CUDA 13, Transformer Engine, Megatron-Core, fla, mamba-ssm and the fused grouped MLP's packages.
# None of it needs a GPU. HARNESS_VENV and HARNESS_PYTHON are as in environment.sh.

export HARNESS_VENV=${HARNESS_VENV:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv-cluster}
export HARNESS_TORCH=torch==2.11.0
unset PIP_CONSTRAINT  # NVIDIA's containers pin their own releases through it
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

compiled_packages=(
    transformer-engine-cu13==2.21.0 nvidia-cudnn-frontend==1.35.1 'nvidia-cutlass-dsl[cu13]==4.9.0'
    'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'  # headers for Transformer Engine's extension
)
# torch pins older ones, on which Transformer Engine does not load and has no MXFP8 attention.
newer_than_torchs=(nvidia-cublas==13.6.2.16 nvidia-cudnn-cu13==9.24.1.1)

# Their Python and Triton code alone: the CUDA extensions need nvcc, and a rehearsal stands in for them.
install_mamba() {
    MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE CAUSAL_CONV1D_FORCE_BUILD=TRUE CAUSAL_CONV1D_SKIP_CUDA_BUILD=TRUE \
        pip_install --no-deps --no-build-isolation --no-cache-dir mamba-ssm==2.3.2.post1 causal-conv1d==1.7.0
}

find_python312() {
    local candidate
    for candidate in python3.12 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12*/bin/python "$root/.venv-python312/bin/python"; do
        "$candidate" -c '' 2>/dev/null && echo "$candidate" && return
    done
    echo "error: megatron-core 0.21 needs Python 3.12. Name one with HARNESS_PYTHON." >&2
    return 2
}

# With the installed releases, because any other install into this environment brings back those that torch pins.
cuda_stack_state() {
    cat "$root/pyproject.toml" "$root/scripts/cuda_stack.sh" | cksum
    echo "$venv"/lib/*/site-packages/nvidia_cu{blas,dnn}*.dist-info
}

prepare_cuda_stack() {
    local stamp=$venv/installed-cuda-stack
    HARNESS_PYTHON=${HARNESS_PYTHON:-$(find_python312)} || return
    prepare_environment dev
    [ "$(cat "$stamp" 2>/dev/null)" != "$(cuda_stack_state)" ] || return 0
    if ! { pip_install --editable "$root[fla]" "${compiled_packages[@]}" wheel && install_mamba &&
        pip_install --no-deps "${newer_than_torchs[@]}"; }; then
        tail -n 15 "$venv/install.log" >&2
        echo "error: could not set up $venv." >&2
        return 1
    fi
    # Megatron needs only fla-core's kernels. The models in this package would add seconds to every start.
    "$venv/bin/python" -m pip uninstall --quiet --yes flash-linear-attention >>"$venv/install.log" 2>&1
    "$root/scripts/build_te" "$venv/bin/python" && cuda_stack_state >"$stamp"
}
