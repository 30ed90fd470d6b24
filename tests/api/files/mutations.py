"""Damage for the parsers to meet."""

from hypothesis import strategies as st

_WORDS = [bytes([byte]) * size for byte in (0, 0x7F, 0xFF) for size in (1, 4, 8)] + [b"\1", b"\2", b"\x20"]


@st.composite
def damaged(draw, content):
    """Some bytes with a few stretches overwritten, inserted or removed, and perhaps cut short."""
    for _ in range(draw(st.integers(1, 3))):
        start, patch = draw(st.integers(0, len(content))), draw(st.sampled_from(_WORDS) | st.binary(max_size=8))
        content = content[:start] + patch + content[start + draw(st.sampled_from([len(patch), len(patch), 0, 8])) :]
    return content[: draw(st.none() | st.integers(0, len(content)))]
