"""Counting the instructions that a long row's loops spend on each logit."""

import collections
import re
import subprocess
import tempfile

from cuda.pathfinder import find_nvidia_binary_utility


def disassemble(cubin):
    """Each instruction's text, and the instructions that may follow it."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code, labels = [], {}
    for label, text in re.findall(r"^(\.L\w+):|/\*\w{4,}\*/\s+(.*?) ?;", listing, re.MULTILINE):
        if label:
            labels[label] = len(code)
        else:
            code.append(text)
    following = []
    for at, text in enumerate(code):
        jump = re.search(r"\bBRA\S* .*`\((\.L\w+)\)", text)
        ends = re.match(r"BRA `|EXIT|RET", text) or at == len(code) - 1
        following.append([labels[jump[1]]] if jump else [])
        following[-1] += [] if ends else [at + 1]
    return code, following


def _shortest_paths(following, start):
    """The shortest path of one step or more from `start` to each instruction, as predecessors."""
    before, queue = {}, collections.deque([start])
    while queue:
        at = queue.popleft()
        for step in following[at]:
            if step not in before:
                before[step] = at
                queue.append(step)
    return before


def _path(following, start, end):
    before, path = _shortest_paths(following, start), [end]
    if end not in before:
        return []
    while before[path[-1]] != start:
        path.append(before[path[-1]])
    return path


def per_logit(cubin, tiling, exponentials):
    """The instructions per logit in each pass over a long row, copies and branches included.

    A pass's hot loop is the shortest cycle that does all its work on a chunk, which it shows by
    its number of `exponentials` per class. Once in `tiling.rounds` turns it also copies a tile.
    """
    code, following = disassemble(cubin)
    powers = {at for at, text in enumerate(code) if "MUFU.EX2" in text}
    copies = [at for at, text in enumerate(code) if "ZFILL" in text]  # these end a tile's copy
    cycles = sorted((_path(following, at, at) for at in powers), key=len)
    counts = []
    for count in exponentials:
        hot = next(c for c in cycles if len(powers & set(c)) == count * tiling.slots)
        cycles = [cycle for cycle in cycles if not set(cycle) & set(hot)]
        trips = (_path(following, hot[0], at) + _path(following, at, hot[0]) for at in copies)
        copying = len(max(set(hot), set(min(trips, key=len)), key=len))
        chunk = len(hot) + (copying - len(hot)) / tiling.rounds
        counts.append(chunk / (tiling.slots * tiling.held))
    return counts
