"""GenICam nodes by name. PySpin's attributes lack the Grasshopper3's own names, so none are used."""

from types import ModuleType
from typing import Any

from gazerig_daemon.errors import Misconfigured

_ROUNDING = 1e-4  # A value this share past a limit was meant to be the limit.


class Nodes:
    """Every write is read back. `names` are spellings of one node on different models, joined by `|`."""

    def __init__(self, sdk: ModuleType, node_map: Any) -> None:
        self._sdk = sdk
        self._map = node_map

    def has(self, names: str) -> bool:
        return self._find(names) is not None

    def can_set(self, names: str) -> bool:
        node = self._find(names)
        return node is not None and bool(self._sdk.IsWritable(node))

    def text(self, names: str) -> str:
        return str(self._sdk.CStringPtr(self._require(names)).GetValue())

    def choice(self, names: str) -> str:
        return str(self._sdk.CEnumerationPtr(self._require(names)).GetCurrentEntry().GetSymbolic())

    def whole(self, names: str) -> int:
        return int(self._sdk.CIntegerPtr(self._require(names)).GetValue())

    def max_whole(self, names: str) -> int:
        return int(self._sdk.CIntegerPtr(self._require(names)).GetMax())

    def max_real(self, names: str) -> float:
        return float(self._sdk.CFloatPtr(self._require(names)).GetMax())

    def set_choice(self, names: str, symbol: str) -> None:
        if self.choice(names) == symbol:
            return
        node = self._sdk.CEnumerationPtr(self._writable(names))
        entry = node.GetEntryByName(symbol)
        if entry is None or not self._sdk.IsAvailable(entry):
            raise Misconfigured(f"the camera's {names} cannot be {symbol}. Check the camera's model")
        node.SetIntValue(entry.GetValue())
        self._confirm(names, symbol, self.choice(names))

    def set_flag(self, names: str, value: bool) -> None:
        node = self._sdk.CBooleanPtr(self._require(names))
        if node.GetValue() != value:
            self._writable(names)
            node.SetValue(value)
            self._confirm(names, value, node.GetValue())

    def set_whole(self, names: str, value: int) -> None:
        node = self._sdk.CIntegerPtr(self._require(names))
        if node.GetValue() == value:
            return
        self._writable(names)
        low, high, step = node.GetMin(), node.GetMax(), node.GetInc()
        if not low <= value <= high or (value - low) % step:
            raise Misconfigured(
                f"the camera's {names} goes from {low} to {high} in steps of {step}, so it cannot be "
                f"{value}. Change the rig file"
            )
        node.SetValue(value)
        self._confirm(names, value, node.GetValue())

    def set_real(self, names: str, value: float) -> float:
        """Returns the value as the camera rounded it."""
        node = self._sdk.CFloatPtr(self._writable(names))
        low, high = node.GetMin(), node.GetMax()
        slack = _ROUNDING * max(abs(value), 1)
        if not low - slack <= value <= high + slack:
            raise Misconfigured(
                f"the camera's {names} goes from {low:.4g} to {high:.4g}, so it cannot be {value:g}. "
                "Change the rig file"
            )
        node.SetValue(min(max(float(value), low), high))
        return float(node.GetValue())

    def execute(self, names: str) -> None:
        self._sdk.CCommandPtr(self._writable(names)).Execute()

    def _find(self, names: str) -> Any:
        nodes = map(self._map.GetNode, names.split("|"))
        return next((node for node in nodes if node is not None and self._sdk.IsAvailable(node)), None)

    def _require(self, names: str) -> Any:
        node = self._find(names)
        if node is None:
            raise Misconfigured(f"the camera has no setting {names}. Check its model and firmware")
        return node

    def _writable(self, names: str) -> Any:
        node = self._require(names)
        if not self._sdk.IsWritable(node):
            raise Misconfigured(f"the camera's {names} is locked. Close other camera programs, or replug it")
        return node

    @staticmethod
    def _confirm(names: str, wanted: object, found: object) -> None:
        if found != wanted:
            raise Misconfigured(f"the camera's {names} reads {found} after being set to {wanted}. Replug it")
