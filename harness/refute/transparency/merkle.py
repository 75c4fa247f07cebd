"""Merkle trees and their proofs, as RFC 9162 (and 6962 before it) defines them."""

import hashlib
from collections.abc import Iterable, Sequence


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\0" + data).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def _middle(start: int, end: int) -> int:
    """The left subtree is the largest whole one that leaves something for the right."""
    return start + (1 << (end - start - 1).bit_length() - 1)


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The subtrees beside a leaf's path, from the leaf upwards."""
    start, end, spans = 0, size, []
    while end - start > 1:
        middle = _middle(start, end)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def _consistency_spans(earlier: int, size: int) -> list[tuple[int, int]]:
    """The largest whole subtree that ends the earlier tree, then the subtrees beside its path."""
    width = earlier & -earlier
    return [(earlier - width, earlier), *_siblings(earlier - 1, size)[width.bit_length() - 1 :]]


class Tree:
    def __init__(self, leaves: Iterable[bytes]) -> None:
        self._hashes = {(at, at + 1): leaf_hash(leaf) for at, leaf in enumerate(leaves)}
        self.size = len(self._hashes)

    @property
    def root(self) -> bytes:
        return self._hash(0, self.size) if self.size else hashlib.sha256().digest()

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        """Of a leaf, in the tree as it was at `size`."""
        return [self._hash(*span) for span in _siblings(index, size)]

    def consistency_proof(self, earlier: int) -> list[bytes]:
        if not 0 < earlier < self.size:
            return []
        return [self._hash(*span) for span in _consistency_spans(earlier, self.size) if span != (0, earlier)]

    def _hash(self, start: int, end: int) -> bytes:
        if (start, end) not in self._hashes:
            middle = _middle(start, end)
            self._hashes[start, end] = _node(self._hash(start, middle), self._hash(middle, end))
        return self._hashes[start, end]


def _climb(
    node: bytes, end: int, spans: Sequence[tuple[int, int]], proof: Sequence[bytes]
) -> tuple[bytes, bytes] | None:
    """From a node that ends at `end`: the root when the tree ended there, and the whole tree's root."""
    if len(proof) != len(spans) or any(len(value) != 32 for value in (node, *proof)):
        return None
    then = whole = node
    for (start, _), sibling in zip(spans, proof, strict=True):
        if start < end:
            then, whole = _node(sibling, then), _node(sibling, whole)
        else:
            whole = _node(whole, sibling)
    return then, whole


def root_at_leaf(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bytes | None:
    """The root that the tree had when this leaf hash was its last. None unless the proof shows inclusion."""
    roots = _climb(leaf, index + 1, _siblings(index, size), proof) if 0 <= index < size else None
    return roots[0] if roots and roots[1] == root else None


def is_consistent(earlier: int, earlier_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Whether the later tree only adds to the earlier one, which may not be empty."""
    if not 0 < earlier <= size:
        return False
    if earlier == size:
        return not proof and earlier_root == root
    first, *spans = _consistency_spans(earlier, size)
    nodes = [earlier_root, *proof] if first == (0, earlier) else proof
    return bool(nodes) and _climb(nodes[0], earlier, spans, nodes[1:]) == (earlier_root, root)
