"""The largest tables that are accepted."""

from vfl.errors import DataError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 10_000
MAX_PREPARED_COLUMNS = 50_000
MAX_CLASSES = 2_000
MAX_ID_BYTES = 256
MAX_WORKBOOK_BYTES = 2**31  # unpacked; a sheet is read whole


def check_limit(count: int, limit: int, what: str, detail: str = "") -> None:
    if count > limit:
        raise DataError(f"the table has more than the limit of {limit:,} {what}", detail)
