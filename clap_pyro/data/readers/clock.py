"""A video's clock: from sparse, shuffled or restarting stamps to a player's seconds."""

import heapq
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

logger = logging.getLogger(__name__)

_REORDERING = 16  # the most frames by which H.264 and HEVC may decode ahead of what they show
_PART = 1 << 48
"""Added to the stamps at each restart, so that a frame's stamp also says which part it is from."""
_LEAP_SECONDS, _LEAP_STEPS = 10, 100  # FFmpeg's own limit; and one that spares a time lapse
_CAPTURE_TAG = "com.android.capture.fps"
_ORDINARY_RATE = 30


def stated_rate(stream: Any) -> float:
    """Frames a second. The codec knows best: FFmpeg's guess from sparse stamps can be far off."""
    return float(stream.codec_context.framerate or stream.average_rate or stream.guessed_rate or 25)


def capture_speed(container: Any, stream: Any) -> float:
    """True seconds in one of a player's. Slow motion and time lapse are stored at a usual rate."""
    tags = {key.lower(): text for key, text in {**container.metadata, **stream.metadata}.items()}
    with suppress(KeyError, ValueError, ZeroDivisionError):
        captured = float(tags[_CAPTURE_TAG])
        average, nominal = float(stream.average_rate or 0), float(stream.guessed_rate or 0)
        # Dropped frames lower the average, and jitter can send the nominal rate anywhere.
        speed = (nominal if abs(nominal - average) < average / 4 else average) / captured
        # An ordinary recording has the tag too, and in dim light falls short of its rate.
        if speed > 1.5 or (0 < speed < 1 / 1.5 and captured > _ORDINARY_RATE):
            return speed
    return 1.0


def mark_restarts(packets: Iterable[Any], tick: float, is_joinable: bool) -> Iterator[Any]:
    """Stamps of decoding only ever rise, so a fall is where another recording was joined on.

    :param is_joinable: the container is one, such as MPEG-TS, whose files may be concatenated.
        There a leap ahead is a restart too, as it is to a player.
    """
    part, last, usual = 0, None, math.inf
    for packet in packets:
        if packet.dts is not None and last is not None:
            gap = (packet.dts - last) * tick
            is_even = 0 < gap <= max(_LEAP_SECONDS, _LEAP_STEPS * usual)
            # A recording starts with a key frame. Any other odd stamp is a glitch of the muxer's.
            if packet.is_keyframe and (not is_even if is_joinable else gap < 0):
                logger.info("The video's clock restarts. Its parts are joined with no pause.")
                part += 1
            elif gap > 0:
                usual = gap
        last = last if packet.dts is None else packet.dts
        if packet.pts is not None:
            packet.pts += part * _PART
        yield packet


def without_strays(frames: Iterable[Any], ticks: float) -> Iterator[Any]:
    """A program stream stamps its packets, and now and then a stamp reaches the wrong frame. So
    one that breaks a steady step of ``ticks`` counts only if the one before it did too."""
    expected, was_steady = None, True
    for frame in frames:
        if frame.pts is not None:
            is_steady = expected is None or abs(frame.pts - expected) < ticks / 2
            if was_steady and not is_steady:
                frame.pts = None
            else:
                expected = frame.pts
            was_steady = is_steady
        expected = None if expected is None else expected + ticks
        yield frame


def timed(
    frames: Iterable[Any], tick: float, step: float, origin: int | None = None
) -> Iterator[tuple[float, Any]]:
    """Each frame with its second, counted from the first frame.

    A frame with no stamp, or the first after a restart, comes one step after the last.

    :param tick: the seconds in a unit of the stamps.
    :param step: the seconds between frames, until two stamped neighbours say otherwise.
    :param origin: the file's first stamp, if ``frames`` start later.
    """
    anchor = None if origin is None else (origin, 0.0)
    second, before = -step, None
    for stamp, frame in _sorted_stamps(frames):
        if stamp is None:
            second += step
        elif anchor is None or stamp - anchor[0] > _PART // 2:
            second += step
            anchor = stamp, second
        else:
            second = max(second, anchor[1] + (stamp - anchor[0]) * tick)
            if before is not None and stamp > before:
                step = (stamp - before) * tick
        before = stamp
        yield round(second, 6), frame


def _sorted_stamps(frames: Iterable[Any]) -> Iterator[tuple[int | None, Any]]:
    """A decoder gives frames in the order of showing, but AVI stamps them in that of decoding."""
    waiting: deque[Any] = deque()
    stamps: list[int] = []

    def oldest() -> tuple[int | None, Any]:
        frame = waiting.popleft()
        return None if frame.pts is None else heapq.heappop(stamps), frame

    for frame in frames:
        waiting.append(frame)
        if frame.pts is not None:
            heapq.heappush(stamps, frame.pts)
        if len(waiting) > _REORDERING:
            yield oldest()
    while waiting:
        yield oldest()
