"""The shipped Dockerfiles' commands, run here with stand-ins for the image's programs."""

import re
import subprocess

import pytest

from gate.config.workload import shipped_path


@pytest.mark.parametrize("has_mpi", [True, False])
def test_rccl_tests_are_built_with_rocms_clang_and_the_images_own_mpi(space, has_mpi):
    text = shipped_path("workloads/images/rccl-tests.Dockerfile").read_text().replace("\\\n", "")
    # The commands' only writes and removals go to this test's folder.
    text = re.sub(r"/(etc/ld.so.conf.d|var/lib/apt/lists)", str(space.state), text)
    for name in ("apt-get", "make", "ldconfig"):
        space.write(f"bin/{name}", f'#!/bin/sh\necho {name} "$@" "$HIP_DEVICE_LIB_PATH"\n').chmod(
            0o755
        )
    space.write("rocm/llvm/amdgcn/bitcode/ocml.bc", "")
    env = {"PATH": f"{space.root}/bin:/usr/bin:/bin", "ROCM_PATH": f"{space.root}/rocm"}
    if has_mpi:
        env["MPI_HOME"] = str(space.write("mpi/include/mpi.h", "").parents[1])
    else:
        env["MPI_HOME"] = str(space.root / "nowhere")
    commands = re.findall(r"^RUN (.*)", text, re.MULTILINE)
    said = "".join(subprocess.check_output(["sh", "-c", c], env=env, text=True) for c in commands)
    mpi = env["MPI_HOME"] if has_mpi else "/usr/lib/x86_64-linux-gnu/openmpi"
    assert f"MPI_HOME={mpi} HIPCC={space.root}/rocm/llvm/bin/amdclang++" in said
    assert f"{space.root}/rocm/llvm/amdgcn/bitcode" in said
    assert ("libopenmpi-dev" in said) != has_mpi
    assert f"{mpi}/lib\n" in (space.state / "rccl-tests.conf").read_text()
