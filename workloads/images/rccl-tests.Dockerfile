# The context is a checkout of rccl-tests. Without MPI each process would test only itself.
ARG BASE
FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends libopenmpi-dev make \
    && rm -rf /var/lib/apt/lists/*
COPY . /opt/rccl-tests
ARG GPU_TARGETS="gfx942 gfx950"
# ROCm is under /opt/rocm, or else in Python packages. The Makefile gives the programs no search
# path for its lib folder, so the loader's cache must know it.
RUN rocm="${ROCM_PATH:-$(rocm-sdk path --root 2>/dev/null || echo /opt/rocm)}" \
    && PATH="$rocm/bin:$PATH" make -C /opt/rccl-tests -j "$(nproc)" \
        MPI=1 MPI_HOME=/usr/lib/x86_64-linux-gnu/openmpi \
        ROCM_PATH="$rocm" NCCL_HOME="$rocm" GPU_TARGETS="$GPU_TARGETS" \
    && echo "$rocm/lib" >/etc/ld.so.conf.d/rccl-tests.conf && ldconfig
ENV PATH=/opt/rccl-tests/build:$PATH
