"""The look of every chart. Each is a Matplotlib Figure that pyplot knows nothing about."""

from typing import TYPE_CHECKING, Any

from tabtta._utils.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, GREY, BLUE, ORANGE, GREEN = "#1f2937", "#6b7280", "#1f5fa8", "#e69f00", "#3a9d7c"
# Names are users' text, so a dollar sign in one must not start a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def figure(height: float, width: float = 8.0) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def message(text: str) -> "Figure":
    blank = figure(1)
    blank.text(0.5, 0.5, text, ha="center", va="center", color=INK)
    return blank


def style(axes: "Axes", x: str, y: str = "", grid: Any = "both") -> None:
    axes.set_xlabel(printable(x), **LITERAL)
    axes.set_ylabel(printable(y), **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9ca3af")
    axes.grid(axis=grid, color="#e5e7eb")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=5)


def name_rows(axes: "Axes", names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names], **LITERAL)
    axes.set_ylim(len(names) - 0.4, -0.6)


def legend(axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    axes.legend(
        once.values(),
        once,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        frameon=False,
        fontsize=9,
    )


def label(name: str, most: int = 32) -> str:
    """Long names lose their middle, since those of one table tend to differ at an end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
