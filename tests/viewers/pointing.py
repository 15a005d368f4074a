"""Reads the report's page as a person does: by pointing, and from its tables."""

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def tip_at(page, selector, across, down=30):
    """`across` is a share of the canvas's width, and `down` is in pixels."""
    canvas = page.locator(selector).first
    canvas.evaluate("canvas => canvas.scrollIntoView({block: 'center'})")
    page.evaluate(NEXT_FRAME)
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down)
    return page.locator("#tip").text_content() if page.locator("#tip").is_visible() else ""


def point_at_event(page, across, down=8, row=0):
    return tip_at(page, f"#timeline canvas >> nth={row}", across, down)


def zoom_to(page, begin, end):
    page.fill("#timeline-from", str(begin))
    page.fill("#timeline-to", str(end))


def rows_of(page, table):
    return page.locator(f"{table} tbody tr:visible").all()


def figures(row):
    """Calls, milliseconds, share and the rest, before they are rounded."""
    return row.evaluate("row => [...row.cells].slice(1).map(cell => +cell.dataset.value)")
