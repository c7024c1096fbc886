"""A bundle as users get it, live or from a recording: its header, with frames as arrays."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from gazerig_protocol.messages.acquisition import Absence, Bundle, Pose
from gazerig_protocol.ring import Image


class LazyFrames(Mapping[str, Image]):
    """Frames by camera name. Each is fetched when first asked for, and then belongs to the caller."""

    def __init__(self, names: Collection[str], fetch: Callable[[str], Image]) -> None:
        self._names = names
        self._fetch = fetch
        self._fetched: dict[str, Image] = {}

    def __getitem__(self, name: str) -> Image:
        if name not in self._names:
            raise KeyError(f"This bundle has frames from {list(self)}, not {name!r}. See bundle.absent.")
        if name not in self._fetched:
            self._fetched[name] = self._fetch(name)
        return self._fetched[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<frames from {list(self)}>"


@dataclass(frozen=True)
class FrameBundle:
    header: Bundle
    frames: Mapping[str, Image]

    @property
    def run(self) -> str:
        return self.header.run

    @property
    def pulse(self) -> int:
        return self.header.pulse

    @property
    def t_ns(self) -> int:
        return self.header.t_ns

    @property
    def t_uncertainty_ns(self) -> int:
        return self.header.t_uncertainty_ns

    @property
    def pose(self) -> Pose | None:
        return self.header.pose

    @property
    def leds(self) -> tuple[int, ...]:
        return self.header.leds

    @property
    def absent(self) -> dict[str, Absence]:
        return self.header.absent
