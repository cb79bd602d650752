"""A bar chart of speed-ups, on a logarithmic axis that starts at a tie."""

import math

from opgraph.pictures import svg

_LEFT, _TOP, _ROW, _PER_DOUBLING = 200, 40, 22, 100


def speed_up_chart(speed_ups: dict[str, float], title: str) -> str:
    doublings = math.ceil(math.log2(max(2, *speed_ups.values())))
    bottom = _TOP + _ROW * len(speed_ups)
    picture = svg.new_picture(_LEFT + doublings * _PER_DOUBLING + 60, bottom + 30)
    svg.add(picture, "text", title, x=svg.MARGIN, y=24, font_weight="bold")
    for doubling in range(doublings + 1):
        x = _LEFT + doubling * _PER_DOUBLING
        svg.add(picture, "line", x1=x, x2=x, y1=_TOP, y2=bottom, stroke="#d5dae0")
        svg.add(picture, "text", f"{2**doubling}x", x=x, y=bottom + 16, text_anchor="middle")
    for row, (name, ratio) in enumerate(speed_ups.items()):
        y, length = _TOP + row * _ROW, math.log2(ratio) * _PER_DOUBLING
        left, right = sorted((_LEFT, _LEFT + length))
        svg.add(picture, "text", name, x=svg.MARGIN, y=y + 15)
        svg.add(picture, "rect", x=left, y=y + 4, width=right - left, height=14, fill="#2f6fc4")
        svg.add(picture, "text", f"{ratio:.2f}x", x=right + 6, y=y + 15)
    return svg.to_text(picture)
