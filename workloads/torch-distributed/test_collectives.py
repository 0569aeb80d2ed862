"""Every rank runs these tests in step: over RCCL or NCCL on GPUs, and over gloo without any."""

import os
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if ON_GPU else torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def process_group():
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    # Left to itself, the store listens on every address.
    listener = socket.create_server((address, port)).detach() if RANK == 0 else None
    store = dist.TCPStore(address, port, SIZE, RANK == 0, master_listen_fd=listener)
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    backend, timeout = "nccl" if ON_GPU else "gloo", timedelta(seconds=60)
    dist.init_process_group(backend, store=store, rank=RANK, world_size=SIZE, timeout=timeout)
    yield
    dist.barrier()
    dist.destroy_process_group()


def filled(value, length=4, dtype=torch.float32):
    return torch.full((length,), float(value), dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_all_reduce(dtype):
    values = filled(RANK + 1, dtype=getattr(torch, dtype))
    dist.all_reduce(values)
    assert values.tolist() == [SIZE * (SIZE + 1) / 2] * 4


def test_broadcast():
    values = filled(RANK)
    dist.broadcast(values, src=SIZE - 1)
    assert values.tolist() == [SIZE - 1] * 4


def test_all_gather():
    gathered = [filled(-1) for _ in range(SIZE)]
    dist.all_gather(gathered, filled(RANK))
    assert [part.tolist() for part in gathered] == [[rank] * 4 for rank in range(SIZE)]


def test_reduce_scatter():
    share = filled(-1)
    dist.reduce_scatter(share, [filled(rank) for rank in range(SIZE)])
    assert share.tolist() == [RANK * SIZE] * 4


def test_all_to_all():
    received = filled(-1, SIZE)
    dist.all_to_all_single(received, filled(RANK, SIZE))
    assert received.tolist() == list(range(SIZE))


def test_ring_of_send_and_receive():
    received = filled(-1)
    send = dist.P2POp(dist.isend, filled(RANK), (RANK + 1) % SIZE)
    receive = dist.P2POp(dist.irecv, received, (RANK - 1) % SIZE)
    for request in dist.batch_isend_irecv([send, receive]):
        request.wait()
    assert received.tolist() == [(RANK - 1) % SIZE] * 4


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_all_reduce_on_a_side_stream():
    values = filled(1)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        dist.all_reduce(values)
    stream.synchronize()
    assert values.tolist() == [SIZE] * 4
