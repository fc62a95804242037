"""Our row ids as ids that a batch API accepts, and back. Both ways are computed, so there is no map to lose."""

import re
from hashlib import sha256

from evalyard.datasets.snapshot import Snapshot

_PREFIX = "ey-"
PATTERN = rf"^{_PREFIX}([0-9a-f]{{32}})-(\d+)$"


def key_sql(dataset: Snapshot) -> str:
    """What stands for a row. A position alone would still match after the dataset was reordered."""
    return "row_id" if dataset.info.id_column else "concat_ws(chr(31), row_id, input, fields)"


def custom_id(row_id: str, key: str, repeat: int, repeats: int) -> str:
    """The row's own id where that will do, so that the files stay readable."""
    if (
        repeats == 1
        and key == row_id
        and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", row_id)
        and not row_id.startswith(_PREFIX)
    ):
        return row_id
    return f"{_PREFIX}{sha256(key.encode()).hexdigest()[:32]}-{repeat}"


def mapped_back(relation: str, dataset: Snapshot, repeat_column: str) -> str:
    """The relation with each of our made-up ids turned into the row's id and its repeat."""
    return f"""(SELECT f.* REPLACE (coalesce(own.row_id, f.row_id) AS row_id,
                                    if(own.row_id IS NULL, f.{repeat_column}::VARCHAR, regexp_extract(f.row_id, '{PATTERN}', 2)) AS {repeat_column})
                FROM {relation} f LEFT JOIN (SELECT row_id, left(sha256({key_sql(dataset)}), 32) AS digest FROM {dataset.relation}) own
                     ON own.digest = regexp_extract(f.row_id, '{PATTERN}', 1))"""
