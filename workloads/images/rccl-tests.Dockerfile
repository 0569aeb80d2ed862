# The context is a checkout of rccl-tests. Without MPI each process would test only itself.
ARG BASE
FROM $BASE
# An image's own MPI comes first on its library path, so the programs must be built against that.
RUN if [ ! -e "$MPI_HOME/include/mpi.h" ] || ! command -v make; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends make \
            $([ -e "$MPI_HOME/include/mpi.h" ] || echo libopenmpi-dev) \
        && rm -rf /var/lib/apt/lists/*; \
    fi
COPY . /opt/rccl-tests
ARG GPU_TARGETS="gfx942 gfx950"
# ROCm is under /opt/rocm, or else in Python packages. There the Makefile's default compiler does
# not serve, and the device libraries lie under llvm. The Makefile gives the programs no search
# path for their libraries, so the loader's cache must know those.
RUN rocm="${ROCM_PATH:-$(rocm-sdk path --root 2>/dev/null || echo /opt/rocm)}" \
    && mpi="$([ -e "$MPI_HOME/include/mpi.h" ] && echo "$MPI_HOME" || echo /usr/lib/x86_64-linux-gnu/openmpi)" \
    && if [ ! -d "$rocm/amdgcn/bitcode" ] && [ -d "$rocm/llvm/amdgcn/bitcode" ]; then \
        export HIP_DEVICE_LIB_PATH="$rocm/llvm/amdgcn/bitcode"; \
    fi \
    && PATH="$rocm/bin:$PATH" make -C /opt/rccl-tests -j "$(nproc)" \
        MPI=1 MPI_HOME="$mpi" HIPCC="$rocm/llvm/bin/amdclang++" \
        ROCM_PATH="$rocm" NCCL_HOME="$rocm" GPU_TARGETS="$GPU_TARGETS" \
    && printf '%s/lib\n' "$rocm" "$mpi" >/etc/ld.so.conf.d/rccl-tests.conf && ldconfig
ENV PATH=/opt/rccl-tests/build:$PATH
