"""Block matching: find the patches around each reference patch that are nearest to it in L1 distance.

The guide is a flat int16 image. A patch is the index of its first pixel, and its pixels lie at the fixed offsets
`taps`, so the kernel works in any dimension. Candidates come in runs of 32 along a row, one per SIMD lane. The guide's
values may overflow, since only their differences matter.
"""

from typing import NamedTuple

from mrfcli.arrays import Array, Flags, Indices
from mrfcli.jit import as_pointers, inline_function, kernel
from mrfcli.jit.vectors import Lanes32, count_bits, full_like, load, maximum, minimum, pack_mask, store

RUN_LENGTH = 32
MAX_DIFFERENCE = 1023  # the sum of 32 fits in int16
EXCLUDED = 32767  # the distance of an invalid candidate


class BlockSearch(NamedTuple):
    guide: Array  # the image in which patches are compared
    position_penalty: Array  # per pixel: EXCLUDED if no patch may start there, else 0
    taps: Indices
    run_offsets: Indices  # from the reference to the first candidate of each run
    window_penalty: Array  # per candidate: EXCLUDED outside the search window, else 0
    distances: Array  # per candidate, for the current reference
    is_grouped: Flags  # per pixel: whether the patch that starts there is in a full group of similar patches


class PatchGroups(NamedTuple):
    members: Indices  # (groups, maximum size); the first member is the reference
    sizes: Indices


@inline_function
def measure_distances(search: BlockSearch, reference: int, run_count: int, tap_count: int) -> None:
    """Store the sum of truncated absolute differences between `reference` and each candidate."""
    lanes = Lanes32(RUN_LENGTH)
    for run in range(run_count):
        start = reference + search.run_offsets[run]
        penalty = load(lanes, search.position_penalty, start)
        penalty = maximum(penalty, load(lanes, search.window_penalty, run * RUN_LENGTH))
        distance = full_like(penalty, 0)
        for index in range(tap_count):
            tap = search.taps[index]
            difference = load(lanes, search.guide, start + tap) - search.guide[reference + tap]
            distance += minimum(maximum(difference, 0 - difference) & EXCLUDED, MAX_DIFFERENCE)
        store(search.distances, run * RUN_LENGTH, maximum(distance, penalty))


@inline_function
def count_below(distances: Array, run_count: int, threshold: int) -> int:
    count = 0
    for run in range(run_count):
        count += count_bits(pack_mask(load(Lanes32(RUN_LENGTH), distances, run * RUN_LENGTH) < threshold))
    return count


@inline_function
def find_distance_threshold(distances: Array, run_count: int, target_count: int) -> int:
    """Bisect for a threshold with at most `target_count` distances below it; those equal to it make up the rest."""
    low, high = 0, EXCLUDED
    while high - low > 1:
        middle = (low + high) >> 1
        count = count_below(distances, run_count, middle)
        if count == target_count:
            return middle
        if count < target_count:
            low = middle
        else:
            high = middle
    return low


@inline_function
def append_candidates(
    search: BlockSearch, run_count: int, low: int, high: int, members: Indices, size: int, target_count: int
) -> int:
    """Append the candidates with `low` <= distance < `high`, up to `target_count` members. Return the new size."""
    reference = members[0]
    for run in range(run_count):
        distances = load(Lanes32(RUN_LENGTH), search.distances, run * RUN_LENGTH)
        selected = pack_mask((distances < high) & ~(distances < low))
        while selected and size < target_count:
            lane = count_bits(~selected & (selected - 1))  # the index of the lowest set bit
            selected &= selected - 1
            members[size] = reference + search.run_offsets[run] + lane
            size += members[size] != reference
    return size


@kernel
def find_groups(search: BlockSearch, references: Indices, thresholds: Array, min_size: int, groups: PatchGroups) -> int:
    """Fill `groups`, and return their number.

    A group has the patches nearer than its reference's threshold, but at least `min_size` and at most a full row.
    """
    run_count, tap_count = len(search.run_offsets), len(search.taps)
    max_size = groups.members.shape[1]
    search = as_pointers(search)
    group_count = 0
    for index in range(len(references)):
        if search.is_grouped[references[index]]:
            continue
        members = as_pointers(groups.members[group_count])
        members[0] = references[index]
        measure_distances(search, references[index], run_count, tap_count)
        similar_count = count_below(search.distances, run_count, thresholds[index])
        target_count = min(max(similar_count, min_size), max_size)
        threshold = find_distance_threshold(search.distances, run_count, target_count)
        size = append_candidates(search, run_count, 0, threshold, members, 1, target_count)
        if size < target_count:
            size = append_candidates(search, run_count, threshold, threshold + 1, members, size, target_count)
        if similar_count >= max_size:
            for member in range(size):
                search.is_grouped[members[member]] = True
        groups.sizes[group_count] = size
        group_count += 1
    return group_count
