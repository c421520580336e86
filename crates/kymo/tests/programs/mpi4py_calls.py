"""The calls of MPI 4 through mpi4py, around a ring of ranks.

Like `tally.h`, it counts its own calls and bytes. Messages with one tag differ in size, so that a
send which is tied to the wrong receive shows.
"""

import pickle
from array import array
from collections import Counter

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
right, left = (rank + 1) % size, (rank - 1) % size
calls = Counter()
moved = Counter()
buffers = []


def tally(name, byte_count=0):
    calls[name] += 1
    moved[name] += byte_count


def call(method, byte_count, *arguments):
    """Calls a method of mpi4py that is named after its function."""
    tally(f"MPI_{method.__name__}", byte_count)
    return method(*arguments)


def ints(count):
    """A buffer that lives to the end, as mpi4py does not keep those of all its requests."""
    buffers.append(array("i", [rank] * count))
    return buffers[-1]


def messages(communicator):
    sent = call(communicator.Isend, 400, ints(100), right, 1)
    call(communicator.Recv, 400, ints(1000), MPI.ANY_SOURCE, 1)
    call(sent.Wait, 0)
    call(communicator.Sendrecv, 80, ints(10), right, 1, ints(20), left, 1)

    # The receives complete in the opposite order to that in which they match.
    receives = [call(communicator.Irecv, 0, ints(9), left, 2) for _ in range(3)]
    for count in (1, 2, 3):
        call(communicator.Send, 4 * count, ints(count), right, 2)
    for count in (3, 2, 1):
        call(receives.pop().Wait, 4 * count)


def cancelled_receive():
    cancelled = call(world.Irecv, 0, ints(9), left, 3)
    call(cancelled.Cancel, 0)
    call(cancelled.Wait, 0)
    call(world.Barrier, 0)
    call(world.Sendrecv, 16, ints(2), right, 3, ints(9), left, 3)


def pickled():
    value = {"from": "a neighbour"}
    length = len(pickle.dumps(value, MPI.pickle.PROTOCOL))
    sent = world.isend(value, right, 4)
    assert world.recv(source=left, tag=4) == value
    call(sent.Wait, 0)
    tally("MPI_Isend", length)
    tally("MPI_Mprobe", length)
    tally("MPI_Mrecv")


def exchanges():
    call(call(world.Isendrecv, 28, ints(7), right, 5, ints(7), left, 5).Wait, 28)
    call(call(world.Isendrecv_replace, 32, ints(8), right, 5, left, 5).Wait, 32)


def persistent():
    requests = [
        call(world.Recv_init, 0, ints(50), left, 6),
        call(world.Send_init, 0, ints(5), right, 6),
        call(world.Allreduce_init, 0, ints(3), ints(3)),
        call(world.Barrier_init, 0),
    ]
    for _ in range(3):
        call(MPI.Prequest.Startall, 20 + 12, requests)
        call(MPI.Request.Waitall, 20, requests)
    for request in requests:
        request.Free()
        tally("MPI_Request_free")


def partitioned():
    receive = call(world.Precv_init, 0, ints(12), 4, left, 7)
    send = call(world.Psend_init, 0, ints(12), 4, right, 7)
    for _ in range(2):
        call(receive.Start, 0)
        call(send.Start, 48)
        # A plain message with the same tag overtakes the partitions.
        call(world.Sendrecv, 8, ints(1), right, 7, ints(1), left, 7)
        call(send.Pready, 0, 0)
        call(send.Pready_range, 0, 1, 3)
        call(MPI.Request.Waitall, 48, [receive, send])
    for request in (receive, send):
        request.Free()
        tally("MPI_Request_free")


def collectives():
    counts, own = [peer + 1 for peer in range(size)], [rank + 1] * size
    total = 4 * sum(counts)
    call(world.Bcast, 64, ints(16))
    call(world.Allreduce, 12, MPI.IN_PLACE, ints(3))
    call(world.Allgatherv, 4 * (rank + 1), MPI.IN_PLACE, [ints(100), counts])
    call(world.Alltoallv, total, [ints(100), counts], [ints(100), own])
    call(world.Reduce_scatter, total, ints(sum(counts)), ints(rank + 1), counts)

    grid = world.Create_cart([size], [True])
    ring = world.Create_dist_graph_adjacent([left], [right])
    graph = world.Create_graph(range(1, size + 1), [(peer + 1) % size for peer in range(size)])
    call(grid.Neighbor_alltoall, 2 * 12, ints(6), ints(6))
    call(ring.Neighbor_alltoallv, 20, [ints(5), [5]], [ints(5), [5]])
    # A graph must be symmetric for this, which a ring of two is.
    if size == 2:
        call(graph.Neighbor_alltoall, 8, ints(2), ints(2))


def duplicates():
    """Sends on two copies of the world in one order, and receives in the other."""
    (first, first_made), (second, second_made) = world.Idup(), world.Idup()
    call(MPI.Request.Waitall, 0, [first_made, second_made])
    sends = [call(first.Isend, 4, ints(1), right, 8), call(second.Isend, 8, ints(2), right, 8)]
    call(second.Recv, 8, ints(2), left, 8)
    call(first.Recv, 4, ints(2), left, 8)
    call(MPI.Request.Waitall, 0, sends)


def one_sided():
    window = MPI.Win.Allocate(400, comm=world)
    window.Fence()
    call(window.Put, 36, ints(9), right)
    window.Fence()
    window.Free()


def in_a_session():
    session = MPI.Session.Init()
    communicator = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
    messages(communicator)
    communicator.Free()
    session.Finalize()
    for name in ("MPI_Session_init", "MPI_Comm_create_from_group", "MPI_Session_finalize"):
        tally(name)


messages(world)
for part in (cancelled_receive, pickled, exchanges, persistent, partitioned):
    part()
for part in (collectives, duplicates, one_sided, in_a_session):
    part()
with open("tallies", "a") as file:
    file.write(
        "".join(f"calls {name} {calls[name]}\nbytes {name} {moved[name]}\n" for name in calls)
    )
