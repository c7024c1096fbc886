"""The X11 pointer, read through libxcb, which unlike Xlib never ends the process over an error."""

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_int, c_int16, c_uint8, c_uint16, c_uint32, c_void_p
from typing import Any

from gazerig_protocol.bus import Closeable
from gazerig_protocol.errors import GazerigError

_RIGHT_BUTTON = 1 << 10
_NO_POINTER = (
    "The mouse cannot be read, because there is no X11 display. Use a desktop login, or pass a function "
    "that gives the pixel, such as connect(mouse=pygame.mouse.get_pos)."
)


class _Screens(Structure):
    _fields_ = (("root", POINTER(c_uint32)), ("left", c_int), ("index", c_int))


class _Reply(Structure):
    _fields_ = (
        ("header", c_uint8 * 8),
        ("root", c_uint32),
        ("child", c_uint32),
        ("on_desktop", c_int16 * 2),
        ("in_window", c_int16 * 2),
        ("buttons", c_uint16),
    )


class Pointer(Closeable):
    def __init__(self) -> None:
        super().__init__()
        try:
            self._xcb = xcb = ctypes.CDLL("libxcb.so.1")
        except OSError:
            raise GazerigError(_NO_POINTER) from None
        signatures: tuple[Any, ...] = (
            (xcb.xcb_connect, c_void_p, c_char_p, c_void_p),
            (xcb.xcb_connection_has_error, c_int, c_void_p),
            (xcb.xcb_disconnect, None, c_void_p),
            (xcb.xcb_get_setup, c_void_p, c_void_p),
            (xcb.xcb_setup_roots_iterator, _Screens, c_void_p),
            (xcb.xcb_query_pointer, c_uint32, c_void_p, c_uint32),
            (xcb.xcb_query_pointer_reply, POINTER(_Reply), c_void_p, c_uint32, c_void_p),
        )
        for function, result, *arguments in signatures:
            function.restype, function.argtypes = result, arguments
        self._free = ctypes.CDLL(None).free
        self._display = xcb.xcb_connect(None, None)
        self._resources.callback(xcb.xcb_disconnect, self._display)
        if xcb.xcb_connection_has_error(self._display):
            self.close()
            raise GazerigError(_NO_POINTER)
        self._root: int = xcb.xcb_setup_roots_iterator(xcb.xcb_get_setup(self._display)).root[0]

    def __call__(self) -> tuple[int, int] | None:
        """Its pixel in the window that it is over. None while the right button is down."""
        window, xcb = self._root, self._xcb
        while answer := xcb.xcb_query_pointer_reply(
            self._display, xcb.xcb_query_pointer(self._display, window), None
        ):
            reply = _Reply.from_buffer_copy(answer.contents)
            self._free(answer)
            if not (window := reply.child):
                return None if reply.buttons & _RIGHT_BUTTON else (reply.in_window[0], reply.in_window[1])
        return None
