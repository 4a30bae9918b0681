"""The error for what a transformation cannot do."""

from fuse.ir.graph import Line


class TransformError(TypeError):
    """A function cannot be differentiated or mapped as asked. The message names the line that is the cause."""

    def __init__(self, reason: str, line: Line) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line

    def __str__(self) -> str:
        return f"{self.line}: {self.reason}"


def not_differentiable(what: str, line: Line) -> TransformError:
    return TransformError(f"cannot differentiate {what}", line)
