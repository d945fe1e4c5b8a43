"""Pictures of graphs."""

from typing import Literal

from . import c
from ._calls import Handle, PathLike, named_constant, result, string, text

Format = Literal["dot", "graphml"]


class Picture(Handle):
    """A graph as it was drawn, which later edits do not change."""

    def __init__(self, id: int) -> None:
        super().__init__(id, c.gs_picture_destroy)

    def cut(self, depth: int) -> "Picture":
        """Another, in which `depth` levels of groups are open and each group below them is one box."""
        return Picture(result(c.gs_picture_cut, self.id, depth))

    def text(self, format: Format) -> str:
        return string(c.gs_picture_text, self.id, named_constant("GS_PICTURE_", format))

    def write(self, path: PathLike, format: Format) -> None:
        c.gs_picture_write_file(self.id, named_constant("GS_PICTURE_", format), text(path))
